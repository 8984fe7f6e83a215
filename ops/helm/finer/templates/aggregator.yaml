{{- if .Values.aggregator.enabled }}
{{- $init := list }}
{{- range .Values.aggregator.hosts }}
{{- $init = concat $init (list "--host" .) }}
{{- else }}
{{- fail "Set aggregator.hosts to the names by which sites reach the aggregator." }}
{{- end }}
{{- $own := dict "listen" (print .Values.listenHost ":50050") }}
{{- $mounts := list }}
{{- $volumes := list }}
{{- with .Values.aggregator.keySecret }}
{{- $key := "/etc/finer/key/sealing.key" }}
{{- $_ := set $own "key_file" $key }}
{{- $init = concat $init (list "--key-file" $key) }}
{{- $mounts = list (dict "name" "key" "mountPath" (dir $key) "readOnly" true) }}
{{- $volumes = list (dict "name" "key" "secret" (dict "secretName" . "defaultMode" 0440)) }}
{{- end }}
{{- include "finer.member" (dict
  "root" .
  "part" "aggregator"
  "member" "aggregator"
  "settings" (merge $own (deepCopy .Values.aggregator.settings))
  "init" $init
  "run" list
  "env" (list (dict "name" "FINER_AGGREGATOR_METRICS_LISTEN" "value" (print .Values.listenHost ":9460")))
  "ports" (list (dict "name" "api" "containerPort" 50050) (dict "name" "metrics" "containerPort" 9460))
  "mounts" $mounts
  "volumes" $volumes
) }}
{{- include "finer.service" (list . "aggregator") }}
{{- end }}
