# One agent beside a model of any size. It reads every partition, so it is never scaled with it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - statefulset.yaml
  - service.yaml
  - networkpolicy.yaml
  - ../monitoring
configMapGenerator:
  - name: fairmon
    files: [fairmon.yaml]
