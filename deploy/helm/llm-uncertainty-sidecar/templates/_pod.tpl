{{/* What the Deployments and the Job share. Each takes (list ROOT ROLE). */}}

{{- define "sidecar.podMetadata" -}}
{{- $root := index . 0 -}}
{{- $own := index $root.Values (index . 1) -}}
labels:
  {{- include "sidecar.labels" $root | nindent 2 }}
  app.kubernetes.io/component: {{ index . 1 }}
  {{- with $own.podLabels | default $root.Values.podLabels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
annotations:
  {{- /* Settings are read once, so a change must replace the pods. */}}
  checksum/settings: {{ list $root.Values.config $root.Values.secret.values | toJson | sha256sum | quote }}
  {{- with $own.podAnnotations | default $root.Values.podAnnotations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "sidecar.pod" -}}
{{- $values := (index . 0).Values -}}
{{- $own := index $values (index . 1) -}}
automountServiceAccountToken: false
{{- /* A Service named sidecar-api would add SIDECAR_API_PORT and its like to the settings' variables. */}}
enableServiceLinks: false
securityContext:
  {{- toYaml $values.podSecurityContext | nindent 2 }}
{{- with $values.serviceAccountName }}
serviceAccountName: {{ . | quote }}
{{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" }}
{{- with get $own $key | default (get $values $key) }}
{{ $key }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "sidecar.container" -}}
{{- $root := index . 0 -}}
{{- $values := $root.Values -}}
{{- $own := index $values (index . 1) -}}
{{- if not (has "database" $values.secret.settings) -}}
{{- fail "secret.settings must list database: replicas meet only in PostgreSQL" -}}
{{- end -}}
name: sidecar
image: "{{ $values.image.repository }}:{{ $values.image.tag | default $root.Chart.AppVersion }}{{ if $own.cuda }}-cuda{{ end }}"
imagePullPolicy: {{ $values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- toYaml $own.resources | nindent 2 }}
env:
  {{- /* Not a flag, so that `kubectl exec ... -- sidecar doctor` reads it too. */}}
  - name: SIDECAR_CONFIG
    value: /etc/sidecar/sidecar.toml
  {{- with $values.kafka }}
  - name: SIDECAR_KAFKA
    value: {{ join "," . | quote }}
  {{- end }}
  {{- with $values.publicUrl }}
  - name: SIDECAR_PUBLIC_URL
    value: {{ . | quote }}
  {{- end }}
  {{- if and $values.tls.secretName (has (index . 1) (list "ingest" "api")) }}
  - name: SIDECAR_TLS__CERT_FILE
    value: /etc/sidecar-tls/tls.crt
  - name: SIDECAR_TLS__KEY_FILE
    value: /etc/sidecar-tls/tls.key
  {{- end }}
  {{- range $values.secret.settings }}
  - name: SIDECAR_{{ . | replace "." "__" | upper }}_FILE
    value: /etc/sidecar-secrets/{{ . }}
  {{- end }}
  {{- with concat $values.env ($own.env | default list) }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
