apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sidecar.metadata" (list . "config") | nindent 2 }}
data:
  sidecar.toml: {{ .Values.config | quote }}
{{- with .Values.secret.values }}
{{- range $key := $.Values.secret.settings }}
{{- if not (get $.Values.secret.values $key) }}
{{- fail (printf "secret.values lacks %s, which secret.settings lists" $key) }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $.Values.secret.name | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "sidecar.labels" $ | nindent 4 }}
data:
  {{- range $key, $value := . }}
  {{ $key | quote }}: {{ $value | b64enc | quote }}
  {{- end }}
{{- end }}
