# Build the images from deploy/Dockerfile, and push them to a registry of yours.
image:
  repository: llm-uncertainty-sidecar
  tag: "" # By default, the chart's appVersion. Workers with `cuda` add "-cuda".
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names of Secrets.

# Every key of this Secret is a file in /etc/sidecar-secrets, for `config` to name: a CA, or a
# model server's key.
secret:
  name: sidecar
  # The keys that are settings. Others can be: database_password, tokens.ingest, tokens.feedback,
  # tokens.review, tokens.metrics, tokens.admin, kafka_security.password, notify.webhook_url,
  # langfuse.secret_key, phoenix.api_key, write_back.otlp_headers.
  settings: [database, token]
  # With values here the chart makes the Secret, and Helm keeps them in the release's history.
  values: {}

# Bootstrap brokers. Without any, the ingest replicas take only what is sent to them.
kafka: []
# Where people reach the review pages, for links in notifications.
publicUrl: ""
# The other settings, as TOML: --set-file config=sidecar.toml
config: ""

# A Secret of type kubernetes.io/tls. With it, ports 4317 and 4318 take only TLS, and a renewed
# certificate needs no restart. An ingress must then speak HTTPS to its backend.
tls:
  secretName: ""

ingest:
  replicas: 2 # With Kafka, no more than `otlp_spans` has partitions.
  resources:
    requests: {cpu: 500m, memory: 768Mi}
    limits: {memory: 1536Mi}

api:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 768Mi}
    limits: {memory: 1536Mi}

# Keep one even with no backend: workers also calibrate and notify.
worker:
  replicas: 1
  resources:
    requests: {cpu: 250m, memory: 1Gi}
    limits: {memory: 2Gi}
  # The CUDA image, for `kind = "transformers"` and the NLI model: see values-gpu.yaml.
  cuda: false
  # A PersistentVolumeClaim for downloaded models. Without one, each new pod downloads them.
  modelClaim: ""

# A Job that reads the new settings and migrates before each install and upgrade, and stops it on
# failure. Without it, the first new pod migrates.
migration:
  enabled: true
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# For every pod. `ingest`, `api`, `worker` and `migration` take the same keys: their `env` is
# added, and the others replace these.
env: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}

serviceAccountName: ""
# On OpenShift, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}

# To the API and the review pages. Put the controller's addresses in FORWARDED_ALLOW_IPS, in
# `api.env`, or one client's wrong tokens count against all.
ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}

# These two need the Prometheus Operator, and the labels that its Prometheus selects.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for the dashboard loader of Grafana's own chart.
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}
