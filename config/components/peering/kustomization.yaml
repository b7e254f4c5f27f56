# The election's Leases, and its Events, in the operator's own namespace.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- rbac.yaml
