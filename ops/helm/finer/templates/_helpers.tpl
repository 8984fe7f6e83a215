{{/* Most of these take (list $ PART), where PART is learner, tagger or aggregator. */}}

{{- define "finer.name" -}}
{{ (first .).Release.Name | trunc 50 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "finer.selector" -}}
app.kubernetes.io/name: finer
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "finer.metadata" -}}
{{- $ := first . -}}
name: {{ include "finer.name" . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "finer.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $.Values.image.version | default $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{- define "finer.pod" -}}
{{- $ := first . -}}
{{- $part := get $.Values (last .) -}}
automountServiceAccountToken: false
{{- /* A Service named finer-tagger would otherwise set FINER_TAGGER_* variables. */}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  {{- /* Otherwise every start would make the private keys readable by the group. */}}
  fsGroupChangePolicy: OnRootMismatch
  {{- range $key, $value := $.Values.podSecurityContext }}
  {{- if not (kindIs "invalid" $value) }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with omit $part.pod "affinity" }}
{{ toYaml . }}
{{- end }}
{{- $affinity := deepCopy ($part.pod.affinity | default dict) }}
{{- if and (ne (last .) "aggregator") $.Values.learner.enabled (eq $.Values.releases.accessMode "ReadWriteOnce") }}
{{- /* Whichever of these pods comes first picks the node, and the others follow it to the volume. */}}
{{- $parts := dict "key" "app.kubernetes.io/component" "operator" "In" "values" (list "learner" "tagger") }}
{{- $release := dict "app.kubernetes.io/name" "finer" "app.kubernetes.io/instance" $.Release.Name }}
{{- $beside := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $release "matchExpressions" (list $parts)) }}
{{- $affinity = merge $affinity (dict "podAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" (list $beside))) }}
{{- end }}
{{- with $affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "finer.container" -}}
{{- $ := first . -}}
{{- $part := get $.Values (last .) -}}
{{- $target := eq (last .) "aggregator" | ternary "aggregator" (empty $part.gpus | ternary "node-cpu" "node-gpu") -}}
{{- $resources := deepCopy $part.resources -}}
{{- with $part.gpus }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" .)) }}
{{- end -}}
image: "{{ $.Values.image.repository }}:{{ $.Values.image.version | default $.Chart.AppVersion }}-{{ $target }}"
imagePullPolicy: {{ $.Values.image.pullPolicy }}
resources: {{ toJson $resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Over HTTP on the metrics port, because the kubelet's gRPC probe cannot speak TLS. */}}
{{- define "finer.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 360  # a first start downloads the base model
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 3
{{- end }}

{{- define "finer.claimName" -}}
{{- $values := get (first .).Values (last .) -}}
{{ ($values.storage | default $values).existingClaim | default (include "finer.name" .) }}
{{- end }}

{{- define "finer.claim" -}}
{{- $values := get (first .).Values (last .) }}
{{- $storage := $values.storage | default $values }}
{{- if not $storage.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "finer.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ $storage.accessMode | default "ReadWriteOnce" }}]
  {{- with $storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $storage.size }}}
{{- end }}
{{- end }}

{{- define "finer.service" -}}
{{- $service := (get (first .).Values (last .)).service }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "finer.metadata" . | nindent 2 }}
  annotations: {{ toJson $service.annotations }}
spec:
  type: {{ eq $service.type "Headless" | ternary "ClusterIP" $service.type }}
  {{- if eq $service.type "Headless" }}
  clusterIP: None
  {{- end }}
  selector:
    {{- include "finer.selector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ int $service.port }}, targetPort: api}
    {{- with (get (first .).Values (last .)).httpPort }}
    - {name: http, port: {{ int . }}, targetPort: http}
    {{- end }}
{{- end }}

{{/* A mapping as TOML lines with dotted keys. Helm's toToml would write every whole number as a float. */}}
{{- define "finer.toml" -}}
{{- $prefix := first . }}
{{- range $key, $value := last . }}
{{- if kindIs "map" $value }}
{{- include "finer.toml" (list (print $prefix $key ".") $value) }}
{{- else if not (kindIs "invalid" $value) }}
{{ $prefix }}{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}
