# A hospital runs the learner and the taggers. The coordinator turns both off, and the aggregator on.

image:
  # Where you pushed the Dockerfile's targets, tagged VERSION-aggregator, VERSION-node-cpu and VERSION-node-gpu.
  repository: finer
  version: ""  # by default, the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# The steward's welcome file (--set-file welcome=FILE), and the fingerprint that the steward told you.
# Until there is a welcome file, the learner or the aggregator waits, with its request in the log.
welcome: ""
stewardFingerprint: ""

# Stop the learner or the aggregator but keep its pod and volume, as a restore needs. Taggers go on.
maintenance: false

# A Secret of environment variables for either, such as FINER_NODE_PROXY with a password in it.
envSecret: ""

listenHost: 0.0.0.0  # "[::]" on an IPv6 cluster

# Set the three ids to null where the platform assigns them, as OpenShift does.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001

learner:
  enabled: true
  name: ""        # the site's name in the charter
  aggregator: ""  # HOST:PORT
  keySecret: finer-sealing-key  # a Secret with the entry sealing.key
  gpus: 0
  settings: {}  # node.toml, such as {policy: {dp: {epsilon: 8}}}
  storage: {existingClaim: "", className: "", size: 20Gi}
  resources:
    requests: {cpu: "2", memory: 8Gi}
    limits: {cpu: "4", memory: 12Gi}
  # Network policy rules beside DNS. By default: the port of settings.proxy or the aggregator, at any address.
  egress: []
  pod: {}  # nodeSelector, tolerations, affinity, priorityClassName, runtimeClassName

# The release store. The learner writes it, and every tagger reads it.
releases:
  existingClaim: ""
  className: ""
  size: 20Gi
  accessMode: ReadWriteMany  # ReadWriteOnce keeps the taggers on the learner's node

tagger:
  enabled: true
  replicas: 2  # without the autoscaler
  gpus: 0
  precision: auto
  settings: {max_connection_seconds: 300}  # other flags of `finer serve`, such as {max_streams: 128}
  tls:
    secret: finer-tagger-tls  # tls.crt and tls.key
    clientCaSecret: ""        # ca.crt; callers must then show a certificate
    allow: []                 # the names of the callers to admit
  insecure: false  # plaintext, for a mesh that encrypts
  service: {type: ClusterIP, port: 50051, annotations: {}}
  httpPort: 0  # the Service's port for HTTP, under the same TLS and allow-list; 0 serves none
  rulesVolume: {}  # holds rules.toml and the files that it names, such as {configMap: {name: finer-rules}}
  surrogateKeySecret: ""  # key: 32 or more random bytes
  resources:
    requests: {cpu: "2", memory: 2Gi}
    limits: {cpu: "2", memory: 4Gi}
  autoscaling:
    enabled: true
    minReplicas: 2
    maxReplicas: 8
    cpuPercent: 70
    # Requests in hand for each pod, which suits a GPU better. It needs a custom metrics adapter. 0 is off.
    queuedRequests: 0
  # Network policy peers that may call.
  callers:
    - podSelector: {matchLabels: {finer-caller: "true"}}
  pod: {}

aggregator:
  enabled: false
  hosts: []  # the names or addresses by which sites reach it
  # A Secret with the entry sealing.key, which seals backups. Without it, a new install makes
  # /var/lib/finer/aggregator.key in its own volume: copy that out, or no backup outlives the volume.
  keySecret: ""
  settings: {}  # aggregator.toml, such as {schedule: {cron: "0 2 * * *"}}
  storage: {existingClaim: "", className: "", size: 50Gi}
  service: {type: LoadBalancer, port: 50050, annotations: {}}
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {cpu: "4", memory: 8Gi}
  callers: []  # network policy peers that may call; empty for any
  # Rules beside DNS. It fetches the base model from the hub, unless settings.base_model names a folder.
  egress:
    - ports: [{port: 443}]
  pod: {}

networkPolicy:
  enabled: true
  # Peers that may scrape metrics.
  scrapers:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}

monitoring:
  # A PodMonitor and a PrometheusRule for the Prometheus operator, and the dashboard in a ConfigMap.
  enabled: false
  labels: {}  # what your Prometheus selects them by
