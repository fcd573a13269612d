{{/* A Service's name, which has no dot and starts with a letter, with room for "-headless". */}}
{{- define "bnjax.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-bnjax") (contains "bnjax" .Release.Name) -}}
{{- $name = regexReplaceAll "^([0-9])" ($name | replace "." "-") "bnjax-${1}" -}}
{{- regexReplaceAll "-+$" (trunc 54 $name) "" -}}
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
{{- $tag := .tag | default $.Chart.AppVersion -}}
{{ .repository }}:{{ $tag }}{{ if not (contains .suffix $tag) }}{{ .suffix }}{{ end }}
{{- end -}}
{{- end -}}
{{- end }}

{{/* A mesh that is told "grpc" expects plaintext. */}}
{{- define "bnjax.protocol" -}}
{{- ternary "grpc" "tls" (empty .Values.tls.secretName) -}}
{{- end }}
