apiVersion: v1
kind: Service
metadata:
  name: metrics
  namespace: system
spec:
  selector:
    app.kubernetes.io/name: tenure
    control-plane: controller-manager
  ports:
  - {name: metrics, port: 8080, targetPort: metrics, protocol: TCP}
