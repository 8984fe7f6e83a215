# A hospital or the aggregator on one host, with Prometheus and Grafana. See docs/deployment.md.
# Put COMPOSE_PROFILES (node or aggregator) and GRAFANA_PASSWORD into a file named .env in this folder.
name: finer

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  logging:
    driver: local

x-node: &node
  <<: *confined
  profiles: [node]
  image: finer:node-cpu
  pull_policy: never
  init: true
  stop_grace_period: 20s

services:
  aggregator:
    <<: *confined
    profiles: [aggregator]
    image: finer:aggregator
    pull_policy: never
    build: {context: ../.., target: aggregator}
    init: true
    command: [aggregator, run]
    ports: ["50050:50050"]
    volumes: ["aggregator:/var/lib/finer", "key:/etc/finer/key"]

  learner:
    <<: *node
    build:
      context: ../..
      target: node-cpu
      args: [TORCH_INDEX]
    command: [node, run, --only, learner]
    environment:
      FINER_NODE_RELEASES: /srv/finer/releases
      FINER_NODE_TAGGER__PRECISION: ${PRECISION:-auto} # the gate scores the graph that the tagger will run
      HEALTH_PORTS: "9461"
    cpu_shares: 2 # the least, so that tagging goes first
    mem_limit: ${LEARNER_MEMORY:-12g}
    volumes: ["node:/var/lib/finer", "key:/etc/finer/key", "releases:/srv/finer/releases"]

  # It mounts neither the notes nor the site's keys.
  tagger:
    <<: *node
    command: [serve, --listen, "0.0.0.0:50051", --metrics-listen, "0.0.0.0:9462"]
    environment:
      FINER_TAGGER_MODEL: /srv/finer/releases
      FINER_TAGGER_TLS_CERT: /etc/finer/tls/tls.crt
      FINER_TAGGER_TLS_KEY: /etc/finer/tls/tls.key
      FINER_TAGGER_PRECISION: ${PRECISION:-auto}
      HEALTH_PORTS: "9462"
    env_file:
      - {path: tagger.env, required: false} # other FINER_TAGGER_* settings
    ports: ["50051:50051"]
    volumes: ["releases:/srv/finer/releases:ro", "./tls:/etc/finer/tls:ro"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=1y
      - --storage.tsdb.retention.size=10GB
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - ../prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - ./targets/${COMPOSE_PROFILES:?set it to node or to aggregator in .env}.yml:/etc/prometheus/targets.yml:ro

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose one in .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/finer.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ../grafana/datasource.yml:/etc/grafana/provisioning/datasources/finer.yml:ro
      - ../grafana/provider.yml:/etc/grafana/provisioning/dashboards/finer.yml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/finer.json:ro

volumes:
  aggregator:
  node:
  key:
  releases:
  prometheus:
  grafana:
