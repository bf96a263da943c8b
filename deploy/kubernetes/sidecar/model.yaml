# Stands for your model's own Deployment. Use its name in sidecar.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: loans
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: loans}
  template:
    metadata:
      labels: {app.kubernetes.io/name: loans}
    spec:
      containers:
        - name: model
          image: your-model
          ports:
            - {name: http, containerPort: 8080}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
