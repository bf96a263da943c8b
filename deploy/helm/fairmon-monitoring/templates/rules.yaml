{{- if .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule" }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.ruleLabels }}
spec: {{ .Files.Get "files/rules.yml" | fromYaml | toJson }}
{{- else }}
# Without the operator, mount this in Prometheus and add it to `rule_files`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-rules
  labels: {{ toJson .Values.ruleLabels }}
data:
  fairmon.yml: {{ .Files.Get "files/rules.yml" | toJson }}
{{- end }}
