apiVersion: v1
kind: Namespace
metadata:
  name: system
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller-manager
  namespace: system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: acme}
  template:
    metadata:
      labels: {app.kubernetes.io/name: acme}
    spec:
      serviceAccountName: controller-manager
      volumes: []
      containers:
      - name: manager
        image: controller:latest
        command: [/manager]
        args:
        - --leader-elect
        - --health-probe-bind-address=:8081
        - --namespaces=tenant-*
        volumeMounts: []
        readinessProbe:
          httpGet: {path: /readyz, port: 8081}
