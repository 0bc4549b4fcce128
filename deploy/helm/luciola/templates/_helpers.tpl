{{- define "luciola.name" -}}
{{- ternary .Release.Name (printf "%s-luciola" .Release.Name) (contains "luciola" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "luciola.selector" -}}
app.kubernetes.io/name: luciola
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "luciola.metadata" -}}
name: {{ include "luciola.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "luciola.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "luciola.config" -}}
{{- $config := deepCopy .Values.config }}
{{- with .Values.tls }}{{ if .secretName }}
{{- $name := .serverName | default (printf "%s.%s.svc" (include "luciola.name" $) $.Release.Namespace) }}
{{- $_ := set $config "tls" (dict "cert_file" "/etc/luciola/tls/tls.crt" "key_file" "/etc/luciola/tls/tls.key" "ca_file" (printf "/etc/luciola/tls/%s" .caKey) "server_name" $name) }}
{{- end }}{{ end }}
{{- toJson $config }}
{{- end }}
