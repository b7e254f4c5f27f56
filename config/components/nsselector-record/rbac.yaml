apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nsselector-record
  namespace: system
rules:
# RBAC cannot limit a create to one name.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [served-namespaces]
  verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nsselector-record
  namespace: system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nsselector-record
subjects:
- kind: ServiceAccount
  name: controller-manager
  namespace: system
