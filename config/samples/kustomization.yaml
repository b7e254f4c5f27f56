resources:
- v1alpha1_rotation.yaml
# +kubebuilder:scaffold:manifestskustomizesamples
