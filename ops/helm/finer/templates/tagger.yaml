{{- if .Values.tagger.enabled }}
{{- $this := list . "tagger" }}
{{- $tagger := .Values.tagger }}
{{- $tls := $tagger.tls }}
{{- if not (or .Values.learner.enabled .Values.releases.existingClaim) }}
{{- fail "Taggers without a learner need releases.existingClaim. For the aggregator, set tagger.enabled to false." }}
{{- end }}
{{- if and $tagger.insecure (or $tls.clientCaSecret $tls.allow) }}
{{- fail "tagger.insecure would admit every caller. Drop it, or tagger.tls.clientCaSecret and tagger.tls.allow." }}
{{- end }}
{{- if and $tls.allow (not $tls.clientCaSecret) }}
{{- fail "tagger.tls.allow names callers' certificates, so it needs tagger.tls.clientCaSecret." }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "finer.metadata" $this | nindent 2 }}
spec:
  {{- if not $tagger.autoscaling.enabled }}
  replicas: {{ int $tagger.replicas }}
  {{- end }}
  strategy:
    {{- /* A surge pod would wait for ever on a cluster with no spare GPU. */}}
    rollingUpdate: {{ empty $tagger.gpus | ternary "{maxSurge: 1, maxUnavailable: 0}" "{maxSurge: 0, maxUnavailable: 1}" }}
  selector:
    matchLabels:
      {{- include "finer.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "finer.selector" $this | nindent 8 }}
    spec:
      {{- include "finer.pod" $this | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "finer.selector" $this | nindent 14 }}
      containers:
        - name: tagger
          {{- include "finer.container" $this | nindent 10 }}
          args:
            - serve
            - --model=/srv/finer/releases
            - "--listen={{ .Values.listenHost }}:50051"
            - "--metrics-listen={{ .Values.listenHost }}:9462"
            - --device={{ empty $tagger.gpus | ternary "cpu" "cuda" }}
            - --precision={{ $tagger.precision }}
            {{- if $tagger.insecure }}
            - --insecure
            {{- else }}
            - --tls-cert=/etc/finer/tls/tls.crt
            - --tls-key=/etc/finer/tls/tls.key
            {{- end }}
            {{- if $tls.clientCaSecret }}
            - --client-ca=/etc/finer/callers/ca.crt
            {{- end }}
            {{- range $tls.allow }}
            - {{ print "--allow=" . | quote }}
            {{- end }}
            {{- if $tagger.httpPort }}
            - "--http-listen={{ .Values.listenHost }}:8080"
            {{- end }}
            {{- if $tagger.rulesVolume }}
            - --rules=/etc/finer/rules/rules.toml
            {{- end }}
            {{- if $tagger.surrogateKeySecret }}
            - --surrogate-key=/etc/finer/surrogates/key
            {{- end }}
            {{- range $key, $value := $tagger.settings }}
            - --{{ replace "_" "-" $key }}={{ toJson $value }}
            {{- end }}
          ports:
            - {name: api, containerPort: 50051}
            {{- if $tagger.httpPort }}
            - {name: http, containerPort: 8080}
            {{- end }}
            - {name: metrics, containerPort: 9462}
          {{- include "finer.probes" . | nindent 10 }}
          lifecycle:
            preStop:  # serve on until the Service has stopped sending connections here
              exec: {command: [sleep, "5"]}
          volumeMounts:
            - {name: releases, mountPath: /srv/finer/releases, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if not $tagger.insecure }}
            - {name: tls, mountPath: /etc/finer/tls, readOnly: true}
            {{- end }}
            {{- if $tls.clientCaSecret }}
            - {name: callers, mountPath: /etc/finer/callers, readOnly: true}
            {{- end }}
            {{- if $tagger.rulesVolume }}
            - {name: rules, mountPath: /etc/finer/rules, readOnly: true}
            {{- end }}
            {{- if $tagger.surrogateKeySecret }}
            - {name: surrogates, mountPath: /etc/finer/surrogates, readOnly: true}
            {{- end }}
      volumes:
        - name: releases
          persistentVolumeClaim: {claimName: {{ include "finer.claimName" (list . "releases") }}}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        {{- if not $tagger.insecure }}
        - name: tls
          secret: {secretName: {{ quote $tls.secret }}, defaultMode: 288}  # 0440
        {{- end }}
        {{- with $tls.clientCaSecret }}
        - name: callers
          secret:
            secretName: {{ quote . }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
        {{- with $tagger.rulesVolume }}
        - {{ merge (dict "name" "rules") . | toJson }}
        {{- end }}
        {{- with $tagger.surrogateKeySecret }}
        - name: surrogates
          secret:
            secretName: {{ quote . }}
            items: [{key: key, path: key}]
            defaultMode: 288
        {{- end }}
{{- include "finer.service" $this }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "finer.metadata" $this | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # taggers that wait for a first model must not block a drain
  selector:
    matchLabels:
      {{- include "finer.selector" $this | nindent 6 }}
{{- end }}
