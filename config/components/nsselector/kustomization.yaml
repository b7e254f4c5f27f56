# Following Namespaces by glob or label. Literal names work without it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- rbac.yaml
