apiVersion: v2
name: sidecar-example
description: Stands for your model's own chart, with the agent in its pod.
version: 0.3.0
dependencies:
  - {name: fairmon, version: 0.3.0}
