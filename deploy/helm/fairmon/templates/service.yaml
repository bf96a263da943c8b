{{- if has .Values.shape (list "companion" "pair") }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "fairmon.name" . }}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: {{ include "fairmon.name" . }}}
  ports:
    - {name: fairmon, port: 9788, targetPort: fairmon}
{{- end }}
