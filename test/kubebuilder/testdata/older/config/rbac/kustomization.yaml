resources:
- role.yaml
- role_binding.yaml
