# Rights namespace by namespace, kept while a namespace is deleted. It needs nsselector-record.
#
# It removes the cluster-wide binding of manager-role. Bind that role in each namespace instead, by a
# RoleBinding with the name of the operator's ServiceAccount.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

configurations:
- name_reference.yaml

patches:
- patch: |-
    $patch: delete
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: manager-rolebinding}
# The right to release the binding must come from that binding, so these join the operator's own role.
- target: {kind: ClusterRole, name: manager-role}
  patch: |-
    - op: add
      path: /rules/-
      value:
        apiGroups: [rbac.authorization.k8s.io]
        resources: [rolebindings]
        resourceNames: [controller-manager]
        verbs: [get, list, watch, patch]
    - op: add
      path: /rules/-
      value:
        apiGroups: [""]
        resources: [namespaces]
        verbs: [get]
- patch: |-
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: controller-manager, namespace: system}
    spec:
      template:
        spec:
          containers:
          - name: manager
            env:
            - name: SERVICE_ACCOUNT
              valueFrom:
                fieldRef: {fieldPath: spec.serviceAccountName}
- target: {kind: Deployment, name: controller-manager}
  patch: |-
    - {op: test, path: /spec/template/spec/containers/0/name, value: manager}
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --namespace-guard=$(SERVICE_ACCOUNT)
