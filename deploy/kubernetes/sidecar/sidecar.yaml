# Rendered from deploy/helm by generate.py. Change the chart, not this file.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: loans
spec:
  # Two pods cannot share the state, even during a rollout.
  replicas: 1
  strategy: {type: Recreate}
  template:
    metadata:
      labels:
        fairmon: agent
        fairmon/release: fairmon
    spec:
      securityContext:
        fsGroup: 10001
        # Or every start would open the private state directory to the group again.
        fsGroupChangePolicy: OnRootMismatch
      initContainers:
        # No probes: a sidecar's startup probe delays the model, and its readiness, or a restart
        # for liveness, decides the whole pod's. The rules tell on-call when the agent is down.
        - name: fairmon
          restartPolicy: Always
          # A container that exits makes the pod unready too, so a shell restarts the agent instead.
          command:
            - sh
            - -c
            - |
              trap 'kill "$!"; wait; exit 0' TERM
              while true; do
                fairmon run -c /etc/fairmon &
                wait "$!"
                sleep 10 &
                wait "$!"
              done
          ports:
            - {name: fairmon, containerPort: 9788}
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
            - {name: fairmon-state, mountPath: /var/lib/fairmon}
      volumes:
        - {name: fairmon-config, configMap: {name: fairmon}}
        - {name: fairmon-secret, secret: {secretName: fairmon, optional: true}}
        - {name: fairmon-tmp, emptyDir: {}}
        - {name: fairmon-state, persistentVolumeClaim: {claimName: fairmon-state}}
