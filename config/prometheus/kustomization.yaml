resources:
- monitor.yaml
- alerts
