{{- if eq .Values.shape "pair" }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "fairmon.name" . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: {{ include "fairmon.name" . }}}
{{- end }}
