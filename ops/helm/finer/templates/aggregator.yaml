{{- if .Values.aggregator.enabled }}
{{- $init := list }}
{{- range .Values.aggregator.hosts }}
{{- $init = concat $init (list "--host" .) }}
{{- else }}
{{- fail "Set aggregator.hosts to the names by which sites reach the aggregator." }}
{{- end }}
{{- include "finer.member" (dict
  "root" .
  "part" "aggregator"
  "member" "aggregator"
  "settings" (merge (dict "listen" (print .Values.listenHost ":50050")) (deepCopy .Values.aggregator.settings))
  "init" $init
  "run" list
  "env" (list (dict "name" "FINER_AGGREGATOR_METRICS_LISTEN" "value" (print .Values.listenHost ":9460")))
  "ports" (list (dict "name" "api" "containerPort" 50050) (dict "name" "metrics" "containerPort" 9460))
  "mounts" list
  "volumes" list
) }}
{{- include "finer.service" (list . "aggregator") }}
{{- end }}
