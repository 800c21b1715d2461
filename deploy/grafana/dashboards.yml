apiVersion: 1
providers:
  - {name: Fuseboard, type: file, options: {path: /etc/grafana/dashboards}}
