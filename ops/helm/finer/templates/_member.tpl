{{/*
The learner and the aggregator alike: one pod with a folder, a settings file and a place in the charter.
Takes a dict of root, part, member (its command group), settings, init and run (flags), env, ports, mounts, volumes.
*/}}
{{- define "finer.member" -}}
{{- $values := .root.Values }}
{{- $this := list .root .part }}
{{- if and $values.welcome (not $values.stewardFingerprint) }}
{{- fail "welcome needs stewardFingerprint. Ask the steward for it by telephone." }}
{{- end }}
{{- $files := dict "enrol.sh" (.root.Files.Get "files/enrol.sh") "welcome.txt" $values.welcome }}
{{- $_ := set $files "settings.toml" (print "# Written by Helm at each start. Change the release's values instead.\nformat = 1" (include "finer.toml" (list "" .settings)) "\n") }}
{{- $mounts := concat .mounts (list (dict "name" "data" "mountPath" "/var/lib/finer") (dict "name" "tmp" "mountPath" "/tmp")) }}
{{- include "finer.claim" $this }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "finer.metadata" $this | nindent 2 }}
data:
  {{- toYaml $files | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "finer.metadata" $this | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}  # a folder has one writer
  selector:
    matchLabels:
      {{- include "finer.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "finer.selector" $this | nindent 8 }}
      annotations:
        checksum/files: {{ toJson $files | sha256sum }}
        kubectl.kubernetes.io/default-container: {{ .part }}
    spec:
      {{- include "finer.pod" $this | nindent 6 }}
      {{- if not $values.maintenance }}
      initContainers:
        - name: enrol
          {{- include "finer.container" $this | nindent 10 }}
          command: [sh, /etc/finer/given/enrol.sh, {{ .member }}]
          args: {{ toJson .init }}
          env: {{ append .env (dict "name" "STEWARD_FINGERPRINT" "value" $values.stewardFingerprint) | toJson }}
          volumeMounts: {{ append $mounts (dict "name" "given" "mountPath" "/etc/finer/given" "readOnly" true) | toJson }}
      {{- end }}
      containers:
        - name: {{ .part }}
          {{- include "finer.container" $this | nindent 10 }}
          {{- if $values.maintenance }}
          command: [sh, -c, "trap exit TERM; while sleep 1; do :; done"]
          {{- else }}
          args: {{ concat (list .member "run") .run | toJson }}
          {{- include "finer.probes" . | nindent 10 }}
          {{- end }}
          env: {{ toJson .env }}
          {{- with $values.envSecret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          ports: {{ toJson .ports }}
          volumeMounts: {{ toJson $mounts }}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: {{ include "finer.claimName" $this }}}
        - name: given
          configMap: {name: {{ include "finer.name" $this }}}
        - name: tmp
          emptyDir: {medium: Memory}  # so that an export on its way in never lies on a node's disk
        {{- range .volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
