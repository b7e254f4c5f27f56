apiVersion: v1
kind: ServiceAccount
metadata: {name: operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: operator}
rules:
- {apiGroups: [tenure.dev], resources: [rotations, rotations/status, rotations/finalizers], verbs: [get, list, watch, update, patch]}
- {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: operator}
subjects: [{kind: ServiceAccount, name: operator}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator}
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: operator}
  template:
    metadata:
      labels: {app: operator}
    spec:
      serviceAccountName: operator
      terminationGracePeriodSeconds: 10
      # So that the second container can send SIGKILL to the first.
      shareProcessNamespace: true
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
      - name: manager
        image: {{printf "%q" .Image}}
        imagePullPolicy: IfNotPresent
        command: [/manager, --leader-elect, --namespaces={{.Namespace}}, --peering-shard-by=object, "--peering-shards=$(SHARDS)"]
        env: [{name: SHARDS, value: "0"}]
        readinessProbe:
          httpGet: {path: /readyz, port: 8081}
          periodSeconds: 2
        securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      - name: killer
        image: {{printf "%q" .Busybox}}
        imagePullPolicy: IfNotPresent
        command: [busybox, sleep, "86400"]
        securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
