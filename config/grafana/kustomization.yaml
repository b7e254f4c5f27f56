# Grafana's dashboard sidecar loads ConfigMaps with this label. Without it, import the file by hand.
configMapGenerator:
- name: dashboard
  namespace: system
  files: [tenure.json]
  options:
    disableNameSuffixHash: true
    labels: {grafana_dashboard: "1"}
