resources:
- namespace.yaml
- manager.yaml
- disruption_budget.yaml
- metrics_service.yaml

labels:
- pairs:
    app.kubernetes.io/name: tenure
    control-plane: controller-manager
