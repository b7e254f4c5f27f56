resources:
- ../crd
- ../rbac
- ../manager
