{{- range $role := list "ingest" "api" "worker" }}
{{- $own := index $.Values $role }}
{{- $serves := ne $role "worker" }}
{{- $tls := and $serves (ne $.Values.tls.secretName "") }}
{{- $scheme := ternary "HTTPS" "HTTP" $tls }}
{{- $probed := ternary "http" "metrics" $serves }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sidecar.metadata" (list $ $role) | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  {{- if $own.cuda }}
  # A new pod may need the old one's GPU. Jobs wait in the database meanwhile.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "sidecar.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    metadata:
      {{- include "sidecar.podMetadata" (list $ $role) | nindent 6 }}
    spec:
      {{- include "sidecar.pod" (list $ $role) | nindent 6 }}
      terminationGracePeriodSeconds: 45
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "sidecar.selector" $ | nindent 14 }}
              app.kubernetes.io/component: {{ $role }}
      containers:
        - {{ include "sidecar.container" (list $ $role) | indent 10 | trim }}
          args:
            - serve
            - --role={{ $role }}
            - --metrics-listen=0.0.0.0:9464
            {{- if $serves }}
            - --listen=0.0.0.0:4318
            {{- end }}
            {{- if eq $role "ingest" }}
            - --grpc-listen=0.0.0.0:4317
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9464}
            {{- if $serves }}
            - {name: http, containerPort: 4318}
            {{- end }}
            {{- if eq $role "ingest" }}
            - {name: grpc, containerPort: 4317}
            {{- end }}
          # The ports open after the migration, which may wait for another replica's.
          startupProbe:
            httpGet: {path: /healthz, port: {{ $probed }}, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $probed }}, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $probed }}, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          {{- if $serves }}
          # Requests keep coming until every node has heard that the pod is ending.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/sidecar, readOnly: true}
            - {name: secrets, mountPath: /etc/sidecar-secrets, readOnly: true}
            - {name: home, mountPath: /var/lib/sidecar}
            - {name: tmp, mountPath: /tmp}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/sidecar-tls, readOnly: true}
            {{- end }}
      volumes:
        {{- if $tls }}
        - name: tls
          secret: {secretName: {{ $.Values.tls.secretName | quote }}, defaultMode: 288}
        {{- end }}
        - name: config
          configMap: {name: {{ include "sidecar.name" $ }}-config}
        - name: secrets
          secret: {secretName: {{ $.Values.secret.name | quote }}, defaultMode: 288} # 0440
        - name: home
          {{- if $own.modelClaim }}
          persistentVolumeClaim: {claimName: {{ $own.modelClaim | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
{{- if gt (int $own.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "sidecar.metadata" (list $ $role) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "sidecar.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
{{- end }}
{{- end }}
