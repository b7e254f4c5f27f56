namespace: tenure-system
namePrefix: tenure-

resources:
- ../crd
- ../rbac
- ../manager

components:
- ../components/peering
- ../components/nsselector
- ../components/timers
