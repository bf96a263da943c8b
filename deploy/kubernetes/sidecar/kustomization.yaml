# The agent in the pod of a model that has one replica. Needs Kubernetes 1.29 or later.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - model.yaml
  - volume.yaml
  - networkpolicy.yaml
  - ../monitoring
patches:
  - path: sidecar.yaml
configMapGenerator:
  - name: fairmon
    files: [fairmon.yaml]
