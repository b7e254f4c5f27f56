package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// CurrentKey is the key of the newest value in a Rotation's Secret.
	CurrentKey = "current"
	// PreviousKey is the key of the value before that. It is absent until the second rotation.
	PreviousKey = "previous"

	// Finalizer holds a Rotation until its deletion policy has been carried out.
	Finalizer = "tenure.dev/deletion-policy"
	// OwnerLabel is on a Secret while a Rotation owns it. Its value is that Rotation's UID.
	OwnerLabel = "tenure.dev/rotation-uid"
	// RotatedAtAnnotation on a Secret is when it got its current value, in RFC 3339.
	RotatedAtAnnotation = "tenure.dev/rotated-at"
	// RotationsAnnotation on a Secret counts the values that it has been given.
	RotationsAnnotation = "tenure.dev/rotations"
	// RequestAnnotation on a Secret is a hash of the last request for a rotation that was carried out.
	RequestAnnotation = "tenure.dev/rotation-request"

	// ConditionReady is True while the Secret is filled and is being rotated.
	ConditionReady = "Ready"
)

// DeletionPolicy says what becomes of the Secret when its Rotation is deleted.
// +kubebuilder:validation:Enum=Delete;Retain
type DeletionPolicy string

const (
	// DeletionPolicyDelete deletes the Secret. The Rotation stays until the Secret is gone.
	DeletionPolicyDelete DeletionPolicy = "Delete"
	// DeletionPolicyRetain leaves the Secret with its last values and no owner.
	DeletionPolicyRetain DeletionPolicy = "Retain"
)

// RotationSpec says when to rotate.
// +kubebuilder:validation:XValidation:rule="has(self.interval) != has(self.schedule)",message="set either interval or schedule, and not both"
// +kubebuilder:validation:XValidation:rule="!has(self.timeZone) || has(self.schedule)",message="timeZone applies only to schedule; remove it, or use schedule in place of interval"
type RotationSpec struct {
	// interval rotates at every multiple of this duration since the Rotation was created, such as 90s or 24h.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$') && duration(self) >= duration('1s')",message="must be at least 1s, in the units h, m and s, such as 90s or 24h"
	// +optional
	Interval *metav1.Duration `json:"interval,omitempty"`

	// schedule rotates on a cron schedule in CronJob's dialect, such as "30 2 * * *" or "@daily".
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:XValidation:rule="!self.contains('TZ=')",message="put the time zone in timeZone"
	// +kubebuilder:validation:XValidation:rule="!self.lowerAscii().contains('@every')",message="use interval in place of @every"
	// +optional
	Schedule string `json:"schedule,omitempty"`

	// timeZone is the IANA name of the schedule's time zone, such as Europe/Berlin. The default is UTC.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:XValidation:rule="self != 'Local'",message="must be an IANA name, such as Europe/Berlin"
	// +optional
	TimeZone string `json:"timeZone,omitempty"`

	// suspend leaves the Secret's values as they are. If a rotation was missed, one follows when it is lifted.
	// +optional
	Suspend bool `json:"suspend,omitempty"`

	// deletionPolicy says whether the Secret is deleted with the Rotation, or retained.
	// +kubebuilder:default=Delete
	// +optional
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`
}

// RotationStatus says what has been done.
type RotationStatus struct {
	// conditions has Ready, which is True while the Secret is filled and is being rotated.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// lastRotationTime is when the Secret got its current value.
	// +optional
	LastRotationTime *metav1.Time `json:"lastRotationTime,omitempty"`

	// nextRotationTime is when the next rotation is due. It is absent while the Rotation is not Ready.
	// +optional
	NextRotationTime *metav1.Time `json:"nextRotationTime,omitempty"`

	// rotations counts the values that the Secret has been given.
	// +kubebuilder:validation:Minimum=0
	// +optional
	Rotations int64 `json:"rotations,omitempty"`
}

// Rotation keeps the Secret of the same name filled with a fresh random value under the key
// "current", and the value before it under "previous".
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Rotations",type=integer,JSONPath=`.status.rotations`
// +kubebuilder:printcolumn:name="Last",type=date,JSONPath=`.status.lastRotationTime`
// +kubebuilder:printcolumn:name="Next",type=string,JSONPath=`.status.nextRotationTime`
// +kubebuilder:printcolumn:name="Interval",type=string,JSONPath=`.spec.interval`,priority=1
// +kubebuilder:printcolumn:name="Schedule",type=string,JSONPath=`.spec.schedule`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Rotation struct {
	metav1.TypeMeta `json:",inline"`
	// +optional
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	Spec RotationSpec `json:"spec"`
	// +optional
	Status RotationStatus `json:"status,omitzero"`
}

// RotationList is a list of Rotations.
// +kubebuilder:object:root=true
type RotationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Rotation `json:"items"`
}
