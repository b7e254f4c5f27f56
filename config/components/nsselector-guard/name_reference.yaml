# Gives the guarded binding's name in the role the same prefix as the ServiceAccount gets.
nameReference:
- kind: ServiceAccount
  fieldSpecs:
  - kind: ClusterRole
    path: rules/resourceNames
