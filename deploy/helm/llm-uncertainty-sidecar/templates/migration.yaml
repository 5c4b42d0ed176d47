{{- if .Values.migration.enabled }}
{{- /* Hooks run before the release's own settings are made or changed, so the Job gets copies. */}}
{{- $copy := printf "%s-migration" (include "sidecar.name" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sidecar.hookMetadata" (list . -1) | nindent 2 }}
data:
  sidecar.toml: {{ .Values.config | quote }}
{{- with .Values.secret.values }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "sidecar.hookMetadata" (list $ -1) | nindent 2 }}
data:
  {{- range $key, $value := . }}
  {{ $key | quote }}: {{ $value | b64enc | quote }}
  {{- end }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "sidecar.hookMetadata" (list . 0) | nindent 2 }}
spec:
  backoffLimit: 3
  template:
    metadata:
      {{- include "sidecar.podMetadata" (list . "migration") | nindent 6 }}
    spec:
      {{- include "sidecar.pod" (list . "migration") | nindent 6 }}
      restartPolicy: Never
      containers:
        - {{ include "sidecar.container" (list . "migration") | indent 10 | trim }}
          args: [migrate]
          volumeMounts:
            - {name: config, mountPath: /etc/sidecar, readOnly: true}
            - {name: secrets, mountPath: /etc/sidecar-secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: {{ $copy }}}
        - name: secrets
          secret:
            secretName: {{ .Values.secret.values | empty | ternary .Values.secret.name $copy | quote }}
            defaultMode: 288 # 0440
        - name: tmp
          emptyDir: {}
{{- end }}
