apiVersion: v1
kind: Namespace
metadata:
  name: operators
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller-manager
  namespace: operators
spec:
  selector:
    matchLabels: {control-plane: controller-manager}
  template:
    metadata:
      labels: {control-plane: controller-manager}
    spec:
      serviceAccountName: widget-operator
      containers:
      - {name: manager, image: controller}
