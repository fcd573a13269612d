{{/* Short enough to leave room for "-headless" in a DNS label. */}}
{{- define "bnjax.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-bnjax") (contains "bnjax" .Release.Name) -}}
{{- $name | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "bnjax.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "bnjax.labels" -}}
{{ include "bnjax.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "bnjax.metadata" -}}
name: {{ include "bnjax.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "bnjax.labels" . | nindent 2 }}
{{- end }}

{{- define "bnjax.image" -}}
{{- with .Values.image -}}
{{- if .digest -}}
{{ .repository }}@{{ .digest }}
{{- else -}}
{{ .repository }}:{{ .tag | default (print $.Chart.AppVersion .suffix) }}
{{- end -}}
{{- end -}}
{{- end }}

{{/* A mesh that is told "grpc" expects plaintext. */}}
{{- define "bnjax.protocol" -}}
{{- ternary "grpc" "tls" (empty .Values.tls.secretName) -}}
{{- end }}
