// Package v1alpha1 holds the Rotation type of Tenure's reference operator.
//
// +kubebuilder:object:generate=true
// +groupName=tenure.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// These names are the ones that kubebuilder's scaffolds refer to.
var (
	// SchemeGroupVersion is the API group and version of this package's kinds.
	SchemeGroupVersion = schema.GroupVersion{Group: "tenure.dev", Version: "v1alpha1"}
	// SchemeBuilder collects this package's kinds.
	SchemeBuilder = runtime.NewSchemeBuilder(addRotation)
	// AddToScheme registers them.
	AddToScheme = SchemeBuilder.AddToScheme
)

func addRotation(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(SchemeGroupVersion, &Rotation{}, &RotationList{})
	metav1.AddToGroupVersion(scheme, SchemeGroupVersion)
	return nil
}
