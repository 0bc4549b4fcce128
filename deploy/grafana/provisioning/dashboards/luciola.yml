apiVersion: 1
providers:
  - name: Luciola
    folder: Luciola
    type: file
    options:
      path: /etc/grafana/luciola-dashboards
