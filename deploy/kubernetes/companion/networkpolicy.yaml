# Rendered from deploy/helm by generate.py. Change the chart, not this file.
# The agent's counts are confidential, so only these may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fairmon
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fairmon}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9788}]
      from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
          podSelector:
            matchLabels:
              app.kubernetes.io/name: prometheus
