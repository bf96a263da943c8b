# Rendered from deploy/helm by generate.py. Change the chart, not this file.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fairmon
spec:
  serviceName: fairmon
  replicas: 1
  # Agents do not depend on one another, so one that cannot start must not hold up the next.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: fairmon}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fairmon, fairmon: agent, fairmon/release: fairmon}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        fsGroup: 10001
        # Or every start would open the private state directory to the group again.
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: fairmon
          args: [run, -c, /etc/fairmon]
          ports:
            - {name: fairmon, containerPort: 9788}
          # Neither probe depends on Kafka: a restart would not bring a broker back.
          startupProbe:
            httpGet: {path: /healthz, port: fairmon, scheme: HTTP}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: fairmon, scheme: HTTP}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: {path: /readyz, port: fairmon, scheme: HTTP}
            timeoutSeconds: 5
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 512Mi
          image: fairmon:0.3.0
          envFrom:
            - secretRef: {name: fairmon, optional: true}
          securityContext:
            runAsUser: 10001
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: fairmon-config, mountPath: /etc/fairmon, readOnly: true}
            - {name: fairmon-secret, mountPath: /etc/fairmon-secret, readOnly: true}
            - {name: fairmon-tmp, mountPath: /tmp}
            - {name: state, mountPath: /var/lib/fairmon}
      volumes:
        - {name: fairmon-config, configMap: {name: fairmon}}
        - {name: fairmon-secret, secret: {secretName: fairmon, optional: true}}
        - {name: fairmon-tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
