{{- $scaling := .Values.tagger.autoscaling }}
{{- if and .Values.tagger.enabled $scaling.enabled }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
{{- fail "tagger.autoscaling.minReplicas is above maxReplicas." }}
{{- end }}
{{- if not (or $scaling.cpuPercent $scaling.queuedRequests) }}
{{- fail "tagger.autoscaling needs cpuPercent or queuedRequests." }}
{{- end }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "finer.metadata" (list . "tagger") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "finer.name" (list . "tagger") }}}
  minReplicas: {{ int $scaling.minReplicas }}
  maxReplicas: {{ int $scaling.maxReplicas }}
  metrics:
    {{- with $scaling.cpuPercent }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int . }}}
    {{- end }}
    {{- with $scaling.queuedRequests }}
    - type: Pods
      pods:
        metric: {name: finer_tagger_queue_requests}
        target: {type: AverageValue, averageValue: {{ quote . }}}
    {{- end }}
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 60  # loading a promoted model is a burst of CPU, not demand
    scaleDown:
      stabilizationWindowSeconds: 600
{{- end }}
