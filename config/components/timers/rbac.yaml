apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: timers
rules:
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: timers
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: timers
subjects:
- kind: ServiceAccount
  name: controller-manager
  namespace: system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: timers
  namespace: system
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: timers
  namespace: system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: timers
subjects:
- kind: ServiceAccount
  name: controller-manager
  namespace: system
