namespace: tenure-system
namePrefix: tenure-

resources:
- ../crd
- ../rbac
- ../manager
# With the Prometheus operator's CRDs, and with Grafana's dashboard sidecar:
# - ../prometheus
# - ../grafana

components:
- ../components/peering
- ../components/nsselector
- ../components/nsselector-record
- ../components/timers
- ../components/tokensource
- ../components/kubectl
