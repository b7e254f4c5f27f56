# For `peers`. Bind it in the operator's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: election-viewer
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch]
---
# For `freeze` and `resume`. Bind it in the operator's namespace, never cluster-wide: it writes any Lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: election-freezer
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update, delete]
---
# For `explain` and `timers`. Bind it in the operator's namespace, never cluster-wide: it creates and deletes any Lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: timer-inquirer
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch, create, delete]
---
# For `namespaces`. Bind it cluster-wide. What holds a namespace up shows for the kinds that the user may list.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: namespace-viewer
rules:
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list]
