# The sidecar as a container in your app's pod, with no Kafka. It needs Kubernetes 1.29 and a
# Secret named `sidecar`: see docs/deployment.md. Put in your own two images.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 1
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      containers:
        - name: app
          image: example.com/your-app:1
          env:
            - name: SIDECAR_TOKEN
              valueFrom:
                secretKeyRef: {name: sidecar, key: app-token}
            # For traces and logs alone, so that the app's metrics go where they went before.
            - {name: OTEL_EXPORTER_OTLP_TRACES_ENDPOINT, value: "http://127.0.0.1:4318/v1/traces"}
            - {name: OTEL_EXPORTER_OTLP_TRACES_PROTOCOL, value: http/protobuf}
            - {name: OTEL_EXPORTER_OTLP_TRACES_HEADERS, value: Authorization=Bearer%20$(SIDECAR_TOKEN)}
            - {name: OTEL_EXPORTER_OTLP_LOGS_ENDPOINT, value: "http://127.0.0.1:4318/v1/logs"}
            - {name: OTEL_EXPORTER_OTLP_LOGS_PROTOCOL, value: http/protobuf}
            - {name: OTEL_EXPORTER_OTLP_LOGS_HEADERS, value: Authorization=Bearer%20$(SIDECAR_TOKEN)}
      # With restartPolicy Always it stops after the app, and so gets the app's last spans.
      initContainers:
        - name: sidecar
          image: llm-uncertainty-sidecar:0.1.0
          restartPolicy: Always
          args: [serve, --listen, "127.0.0.1:4318", --metrics-listen, "0.0.0.0:9464"]
          env:
            - name: SIDECAR_TOKEN
              valueFrom:
                secretKeyRef: {name: sidecar, key: token}
            # The app may send traces and labels, and may read no answer.
            - name: SIDECAR_TOKENS__INGEST
              valueFrom:
                secretKeyRef: {name: sidecar, key: app-token}
            - name: SIDECAR_TOKENS__FEEDBACK
              valueFrom:
                secretKeyRef: {name: sidecar, key: app-token}
            # Without this key, each pod has a SQLite file of its own, which ends with the pod.
            - name: SIDECAR_DATABASE
              valueFrom:
                secretKeyRef: {name: sidecar, key: database, optional: true}
          ports:
            - {name: metrics, containerPort: 9464}
          # No startup or readiness probe: they would make the app wait for the sidecar's database.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 60
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 768Mi}
            limits: {memory: 1536Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: sidecar-home, mountPath: /var/lib/sidecar}
            - {name: sidecar-tmp, mountPath: /tmp}
      volumes:
        - {name: sidecar-home, emptyDir: {}}
        - {name: sidecar-tmp, emptyDir: {}}
