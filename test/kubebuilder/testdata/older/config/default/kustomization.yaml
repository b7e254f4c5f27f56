namespace: fixture-system
namePrefix: fixture-
bases:
- ../crd
- ../rbac
- ../manager
