resources:
- rules.yaml
