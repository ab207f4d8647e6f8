apiVersion: 1
providers:
  - name: Spanloom
    type: file
    options:
      path: /etc/grafana/dashboards
