{{- if has .Values.shape (list "companion" "pair") }}
{{- $name := include "fairmon.name" . }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
spec:
  serviceName: {{ $name }}
  {{- if eq .Values.shape "pair" }}
  replicas: 2
  # Ready does not mean caught up: give one agent time for that before the other is replaced.
  minReadySeconds: 60
  {{- else }}
  replicas: 1
  {{- end }}
  # Agents do not depend on one another, so one that cannot start must not hold up the next.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: {{ $name }}, fairmon: agent, fairmon/release: {{ $name }}}
    spec:
      {{- include "fairmon.placement" . | nindent 6 }}
      terminationGracePeriodSeconds: 60
      securityContext: {{- include "fairmon.podSecurity" . | nindent 8 }}
      {{- if eq .Values.shape "pair" }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: {{ $name }}}
      {{- end }}
      containers:
        - name: fairmon
          args: [run, -c, /etc/fairmon]
          ports:
            - {name: fairmon, containerPort: 9788}
          # Neither probe depends on Kafka: a restart would not bring a broker back.
          startupProbe:
            httpGet: {path: /healthz, port: fairmon, scheme: {{ include "fairmon.scheme" . }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: fairmon, scheme: {{ include "fairmon.scheme" . }}}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: {path: /readyz, port: fairmon, scheme: {{ include "fairmon.scheme" . }}}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          {{- include "fairmon.container" . | nindent 10 }}
            - {name: state, mountPath: /var/lib/fairmon}
            {{- if .Values.snapshots.enabled }}
            - {name: snapshots, mountPath: /var/lib/fairmon-snapshots}
            {{- end }}
      volumes:
        - {name: fairmon-config, configMap: {name: {{ $name }}}}
        {{- include "fairmon.volumes" . | nindent 8 }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec: {{- include "fairmon.claim" .Values.storage | nindent 8 }}
    {{- if .Values.snapshots.enabled }}
    - metadata: {name: snapshots}
      spec: {{- include "fairmon.claim" .Values.snapshots | nindent 8 }}
    {{- end }}
{{- end }}
