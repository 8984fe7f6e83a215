{{- if .Values.learner.enabled }}
{{- if .Values.aggregator.enabled }}
{{- fail "One release is one member. For the aggregator, set learner.enabled and tagger.enabled to false." }}
{{- end }}
{{- $learner := .Values.learner }}
{{- $tagger := .Values.tagger }}
{{- $name := required "Set learner.name to the site's name in the charter." $learner.name }}
{{- $aggregator := required "Set learner.aggregator to the aggregator's HOST:PORT." $learner.aggregator }}
{{- $key := "/etc/finer/key/sealing.key" }}

{{- /* The gate scores what the taggers will run. Without their kind of device, fp32 is the nearest. */}}
{{- $alike := eq (empty $learner.gpus) (empty $tagger.gpus) }}
{{- $gate := dict "device" (and $alike (not (empty $tagger.gpus)) | ternary "cuda" "cpu") "precision" (or $alike (empty $tagger.gpus) | ternary $tagger.precision "fp32") }}
{{- $own := dict "aggregator" $aggregator "key_file" $key "releases" "/srv/finer/releases" "tagger" $gate }}
{{- $_ := set $own "learner" (dict "device" (empty $learner.gpus | ternary "cpu" "cuda")) }}

{{- include "finer.claim" (list . "releases") }}
{{- include "finer.member" (dict
  "root" .
  "part" "learner"
  "member" "node"
  "settings" (merge $own (deepCopy $learner.settings))
  "init" (list "--name" $name "--aggregator" $aggregator "--key-file" $key "--set" "releases=/srv/finer/releases")
  "run" (list "--only" "learner")
  "env" (list (dict "name" "FINER_NODE_LEARNER__METRICS_LISTEN" "value" (print .Values.listenHost ":9461")))
  "ports" (list (dict "name" "metrics" "containerPort" 9461))
  "mounts" (list
    (dict "name" "releases" "mountPath" "/srv/finer/releases")
    (dict "name" "key" "mountPath" (dir $key) "readOnly" true))
  "volumes" (list
    (dict "name" "releases" "persistentVolumeClaim" (dict "claimName" (include "finer.claimName" (list . "releases"))))
    (dict "name" "key" "secret" (dict "secretName" $learner.keySecret "defaultMode" 0440)))
) }}
{{- end }}
