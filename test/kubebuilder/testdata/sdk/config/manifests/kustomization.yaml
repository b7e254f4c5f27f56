resources:
- ../default
- ../samples/apps_v1_widget.yaml
