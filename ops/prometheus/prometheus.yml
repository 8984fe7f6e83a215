global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files: [alerts.yml]

# Alerts reach nobody until an Alertmanager is named here.
# alerting:
#   alertmanagers:
#     - static_configs: [{targets: ["alertmanager.example.org:9093"]}]

scrape_configs:
  # targets.yml gives each target the job that the rules expect: finer-aggregator, finer-learner or finer-tagger.
  - job_name: finer
    file_sd_configs:
      - files: [targets.yml]
