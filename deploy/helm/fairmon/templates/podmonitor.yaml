{{- $has := .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor" }}
{{- if and .Values.podMonitor.enabled $has (ne .Values.shape "none") }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "fairmon.name" . }}
  labels: {{ toJson .Values.podMonitor.labels }}
spec:
  selector:
    matchLabels: {fairmon/release: {{ include "fairmon.name" . }}}
  podMetricsEndpoints:
    - port: fairmon
      interval: 15s
      # Or a target label such as `version` would displace the agent's own on the dashboards.
      honorLabels: true
      {{- if .Values.login.enabled }}
      authorization:
        credentials: {name: {{ include "fairmon.loginSecret" . }}, key: token}
      {{- end }}
      {{- with .Values.tls.secretName }}
      scheme: https
      tlsConfig:
        serverName: {{ include "fairmon.name" $ }}
        ca:
          secret: {name: {{ . }}, key: ca.crt}
      {{- end }}
{{- end }}
