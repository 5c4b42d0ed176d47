{{/* Short enough for a role's suffix to fit in 63 characters. */}}
{{- define "sidecar.name" -}}
{{- $name := .Release.Name -}}
{{- if not (contains "sidecar" $name) }}{{ $name = printf "%s-sidecar" $name }}{{ end -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "sidecar.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "sidecar.labels" -}}
{{ include "sidecar.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes (list ROOT SUFFIX). More labels may follow it. */}}
{{- define "sidecar.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "sidecar.name" $root }}-{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "sidecar.labels" $root | nindent 2 }}
  app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* Takes (list ROOT WEIGHT). Lighter hooks are made first. */}}
{{- define "sidecar.hookMetadata" -}}
{{ include "sidecar.metadata" (list (index . 0) "migration") }}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ index . 1 | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
