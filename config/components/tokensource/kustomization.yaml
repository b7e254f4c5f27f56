# A projected token that really expires, as the operator's only credential. It needs no rights.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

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
            volumeMounts:
            - {name: api-token, mountPath: /var/run/secrets/tokens, readOnly: true}
          volumes:
          - name: api-token
            projected:
              sources:
              - serviceAccountToken: {path: api, expirationSeconds: 3600}
- target: {kind: Deployment, name: controller-manager}
  patch: |-
    - {op: test, path: /spec/template/spec/containers/0/name, value: manager}
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --token-file=/var/run/secrets/tokens/api
