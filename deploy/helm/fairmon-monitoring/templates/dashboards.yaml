{{- range $path, $_ := .Files.Glob "files/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-dashboard-{{ base $path | trimSuffix ".json" }}
  labels: {{ toJson $.Values.dashboardLabels }}
data:
  fairmon-{{ base $path }}: {{ $.Files.Get $path | toJson }}
{{- end }}
