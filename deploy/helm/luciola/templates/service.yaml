apiVersion: v1
kind: Service
metadata:
  {{- include "luciola.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "luciola.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 9090, targetPort: http}
    - {name: flight, port: 50051, targetPort: flight}
