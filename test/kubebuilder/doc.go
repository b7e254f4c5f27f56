// Package kubebuilder tests the plugin as an adopter uses it: on projects that kubebuilder has just
// made, and on fixtures of other layouts, which are then built, tested and run.
package kubebuilder
