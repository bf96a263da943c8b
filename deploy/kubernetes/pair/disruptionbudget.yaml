# Rendered from deploy/helm by generate.py. Change the chart, not this file.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fairmon
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: fairmon}
