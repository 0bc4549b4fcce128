{{- if not .Values.existingConfigSecret }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "luciola.metadata" . | nindent 2 }}
data:
  luciola.yml: {{ include "luciola.config" . | b64enc }}
{{- end }}
