\getenv password GRAFANA_DATABASE_PASSWORD
ALTER ROLE sidecar_grafana PASSWORD :'password';
