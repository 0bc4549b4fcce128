apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "luciola.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "luciola.selector" . | nindent 6 }}
