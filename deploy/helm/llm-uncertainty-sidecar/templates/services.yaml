{{- range $role := list "ingest" "api" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "sidecar.metadata" (list $ $role) | nindent 2 }}
spec:
  selector:
    {{- include "sidecar.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
  ports:
    - {name: http, port: 4318, targetPort: http}
    {{- if eq $role "ingest" }}
    - {name: grpc, port: 4317, targetPort: grpc}
    {{- end }}
{{- end }}
---
# Every replica, ready or not: those that cannot work have the metrics that say why.
apiVersion: v1
kind: Service
metadata:
  {{- include "sidecar.metadata" (list . "metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "sidecar.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
{{- if .Values.ingress.enabled }}
{{- $ingress := .Values.ingress }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "sidecar.metadata" (list . "api") | nindent 2 }}
  annotations:
    {{- toYaml $ingress.annotations | nindent 4 }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- with $ingress.tlsSecret }}
  tls:
    - {hosts: [{{ $ingress.host | quote }}], secretName: {{ . | quote }}}
  {{- end }}
  rules:
    - host: {{ required "an ingress needs ingress.host" $ingress.host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "sidecar.name" . }}-api
                port: {name: http}
{{- end }}
