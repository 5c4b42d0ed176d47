# Grafana fills in the variables from its environment. $$ is a dollar sign that it leaves alone.
apiVersion: 1

datasources:
  - name: Sidecar metrics
    uid: sidecar-prometheus
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL
    jsonData:
      timeInterval: 15s
      exemplarTraceIdDestinations:
        - name: answer_id
          url: $REVIEW_URL/answers/$${__value.raw:percentencode}
          urlDisplayLabel: Review this answer

  - name: Sidecar answers
    uid: sidecar-postgres
    type: grafana-postgresql-datasource
    url: $POSTGRES_ADDRESS
    user: sidecar_grafana
    jsonData:
      database: $POSTGRES_DATABASE
      sslmode: $POSTGRES_SSLMODE
      postgresVersion: 1500
      maxOpenConns: 5
    secureJsonData:
      password: $POSTGRES_PASSWORD
