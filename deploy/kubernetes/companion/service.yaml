# Rendered from deploy/helm by generate.py. Change the chart, not this file.
apiVersion: v1
kind: Service
metadata:
  name: fairmon
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: fairmon}
  ports:
    - {name: fairmon, port: 9788, targetPort: fairmon}
