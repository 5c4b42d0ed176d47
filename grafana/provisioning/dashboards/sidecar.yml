apiVersion: 1

providers:
  - name: sidecar
    folder: LLM uncertainty
    type: file
    options:
      path: /var/lib/grafana/dashboards/sidecar
