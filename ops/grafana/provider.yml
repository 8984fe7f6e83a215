apiVersion: 1
providers:
  - {name: finer, type: file, options: {path: /etc/grafana/dashboards}}
