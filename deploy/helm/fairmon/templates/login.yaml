{{- if and .Values.login.enabled (not .Values.login.secretName) }}
{{- $name := include "fairmon.loginSecret" . }}
{{- $known := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
data:
  {{- range list "token" "relay-password" }}
  {{ . }}: {{ get $known . | default (randAlphaNum 40 | b64enc) }}
  {{- end }}
{{- end }}
