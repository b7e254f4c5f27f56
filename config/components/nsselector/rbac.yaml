apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nsselector
rules:
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nsselector
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nsselector
subjects:
- kind: ServiceAccount
  name: controller-manager
  namespace: system
