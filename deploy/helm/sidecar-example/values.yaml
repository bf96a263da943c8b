fairmon:
  shape: sidecar
