# Roles for the people who use kubectl-tenure. It binds none of them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- rbac.yaml
