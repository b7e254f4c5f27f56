apiVersion: tenure.dev/v1alpha1
kind: Rotation
metadata:
  name: session-key
spec:
  interval: 30s
---
apiVersion: tenure.dev/v1alpha1
kind: Rotation
metadata:
  name: database-password
spec:
  schedule: "30 2 * * *"
  timeZone: Europe/Berlin
  deletionPolicy: Retain
