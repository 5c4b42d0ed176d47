{{- if .Values.migration.enabled }}
{{- $secret := .Values.secret.name }}
{{- with .Values.secret.values }}
{{- /* Hooks run before the release's own Secret is made or changed, so the Job gets a copy. */}}
{{- $secret = printf "%s-migration" (include "sidecar.name" $) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "sidecar.metadata" (list $ "migration") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  {{- range $key, $value := . }}
  {{ $key | quote }}: {{ $value | b64enc | quote }}
  {{- end }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "sidecar.metadata" (list . "migration") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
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
            - {name: secrets, mountPath: /etc/sidecar-secrets, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: secrets
          secret: {secretName: {{ $secret | quote }}, defaultMode: 288} # 0440
        - name: tmp
          emptyDir: {}
{{- end }}
