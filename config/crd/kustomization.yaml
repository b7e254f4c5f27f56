resources:
- bases/tenure.dev_rotations.yaml
# +kubebuilder:scaffold:crdkustomizeresource
