apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: metrics
  namespace: system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tenure
      control-plane: controller-manager
  endpoints:
  - {port: metrics, path: /metrics, interval: 30s}
