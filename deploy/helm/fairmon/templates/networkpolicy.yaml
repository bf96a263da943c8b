{{- /* A policy covers a whole pod, so a sidecar's is for the model's own chart to write. */}}
{{- if and .Values.networkPolicy.enabled (has .Values.shape (list "companion" "pair")) }}
# The agent's counts are confidential, so only these may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "fairmon.name" . }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: {{ include "fairmon.name" . }}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9788}]
      from: {{- toYaml .Values.networkPolicy.from | nindent 8 }}
{{- end }}
