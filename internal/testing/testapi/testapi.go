// Package testapi holds the custom resources that Tenure's own tests use.
//
// +kubebuilder:object:generate=true
// +groupName=test.tenure.dev
// +versionName=v1
package testapi

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Spec is the spec of every test kind.
type Spec struct {
	Value    string `json:"value,omitempty"`
	Schedule string `json:"schedule,omitempty"`
}

// Status is the status of every test kind. The server refuses a negative Count.
type Status struct {
	Count              int64              `json:"count,omitempty"`
	Message            string             `json:"message,omitempty"`
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	LastRun            *metav1.MicroTime  `json:"lastRun,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

// Widget is namespaced and has a status subresource.
// +kubebuilder:object:root=true
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   Spec   `json:"spec,omitzero"`
	Status Status `json:"status,omitzero"`
}

// WidgetList is a list of Widgets.
// +kubebuilder:object:root=true
type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Widget `json:"items"`
}

// Gadget is namespaced and has a status, but no status subresource.
// +kubebuilder:object:root=true
type Gadget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   Spec   `json:"spec,omitzero"`
	Status Status `json:"status,omitzero"`
}

// GadgetList is a list of Gadgets.
// +kubebuilder:object:root=true
type GadgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Gadget `json:"items"`
}
