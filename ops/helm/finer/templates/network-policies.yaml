{{- if .Values.networkPolicy.enabled }}
{{- range $name := list "learner" "tagger" "aggregator" }}
{{- $part := get $.Values $name }}
{{- if $part.enabled }}

{{- /* A rule with no peers admits everyone, so an empty list must leave its rule out. */}}
{{- $ingress := list }}
{{- with $.Values.networkPolicy.scrapers }}
{{- $ingress = append $ingress (dict "from" . "ports" (list (dict "port" "metrics"))) }}
{{- end }}
{{- if or $part.callers (eq $name "aggregator") }}
{{- $ports := list (dict "port" "api") }}
{{- if $part.httpPort }}
{{- $ports = append $ports (dict "port" "http") }}
{{- end }}
{{- $ingress = append $ingress (dict "from" $part.callers "ports" $ports) }}
{{- end }}

{{- $egress := list }}
{{- if ne $name "tagger" }}
{{- $egress = list (dict "ports" (list (dict "port" 53 "protocol" "UDP") (dict "port" 53 "protocol" "TCP"))) }}
{{- $egress = concat $egress $part.egress }}
{{- end }}
{{- if and (eq $name "learner") (not $part.egress) }}
{{- $port := regexFind ":[0-9]+/?$" ($part.settings.proxy | default $part.aggregator) | trimAll ":/" }}
{{- $port = required "Give learner.aggregator, and any proxy, a port." $port }}
{{- $egress = append $egress (dict "ports" (list (dict "port" (atoi $port)))) }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "finer.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "finer.selector" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- toYaml $ingress | nindent 4 }}
  egress:
    {{- toYaml $egress | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
