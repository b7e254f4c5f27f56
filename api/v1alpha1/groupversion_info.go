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

// GroupVersion is the API group and version of a Rotation.
var GroupVersion = schema.GroupVersion{Group: "tenure.dev", Version: "v1alpha1"}

// AddToScheme registers Rotation and RotationList.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &Rotation{}, &RotationList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
