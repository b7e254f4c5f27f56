# The ConfigMap by which a deselected namespace still drains after a restart.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- rbac.yaml

patches:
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
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
- target: {kind: Deployment, name: controller-manager}
  patch: |-
    - {op: test, path: /spec/template/spec/containers/0/name, value: manager}
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --namespace-record=$(POD_NAMESPACE)/served-namespaces
