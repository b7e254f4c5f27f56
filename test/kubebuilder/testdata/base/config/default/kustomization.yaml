namespace: fixture-system
namePrefix: fixture-
resources:
- ../crd
- ../rbac
- ../manager
