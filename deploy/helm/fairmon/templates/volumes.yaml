{{- if eq .Values.shape "sidecar" }}
{{- range $volume, $claim := dict "state" .Values.storage "snapshots" .Values.snapshots }}
{{- if dig "enabled" true $claim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "fairmon.name" $ }}-{{ $volume }}
  # As a StatefulSet's do, it outlives the release: the ledger may be the only copy.
  annotations: {helm.sh/resource-policy: keep}
spec: {{- include "fairmon.claim" $claim | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
