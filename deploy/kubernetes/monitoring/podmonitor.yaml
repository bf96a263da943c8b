apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fairmon
spec:
  selector:
    matchLabels: {fairmon: agent}
  podMetricsEndpoints:
    - port: fairmon
      interval: 15s
      # Or a target label such as `version` would displace the agent's own on the dashboards.
      honorLabels: true
