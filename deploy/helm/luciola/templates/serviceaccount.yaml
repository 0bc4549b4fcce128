{{- $annotations := deepCopy .Values.serviceAccount.annotations }}
{{- with .Values.serviceAccount.roleArn }}{{ $_ := set $annotations "eks.amazonaws.com/role-arn" . }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "luciola.metadata" . | nindent 2 }}
  annotations: {{ toJson $annotations }}
