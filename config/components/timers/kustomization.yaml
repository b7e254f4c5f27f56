# Events about the objects whose timers fail or recover, and the Leases with the timers' checkpoints.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- rbac.yaml
