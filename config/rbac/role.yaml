---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: manager-role
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
  - delete
  - get
  - list
  - update
  - watch
- apiGroups:
  - tenure.dev
  resources:
  - rotations
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - tenure.dev
  resources:
  - rotations/finalizers
  verbs:
  - update
- apiGroups:
  - tenure.dev
  resources:
  - rotations/status
  verbs:
  - get
  - patch
