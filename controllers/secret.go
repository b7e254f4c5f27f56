package controllers

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/api/v1alpha1"
)

// record is what a Secret's annotations say of its last rotation.
type record struct {
	time  time.Time
	count int64
}

// recordOf reads a damaged annotation as an absent one, which at worst brings a rotation forward.
func recordOf(secret *corev1.Secret) record {
	at, _ := time.Parse(time.RFC3339Nano, secret.Annotations[v1alpha1.RotatedAtAnnotation])
	count, _ := strconv.ParseUint(secret.Annotations[v1alpha1.RotationsAnnotation], 10, 62)
	return record{time: at, count: int64(count)}
}

// takeRequest reports whether request asks for a rotation that the Secret has not had, and notes it there.
func takeRequest(secret *corev1.Secret, request string) bool {
	hash := fmt.Sprintf("%x", sha256.Sum256([]byte(request)))
	if request == "" || secret.Annotations[v1alpha1.RequestAnnotation] == hash {
		return false
	}
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, v1alpha1.RequestAnnotation, hash)
	return true
}

func isFilled(secret *corev1.Secret) bool { return len(secret.Data[v1alpha1.CurrentKey]) > 0 }

// fill gives the Secret a new value, and keeps the old one beside it.
func fill(secret *corev1.Secret, r record) {
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	if isFilled(secret) {
		secret.Data[v1alpha1.PreviousKey] = secret.Data[v1alpha1.CurrentKey]
	}
	secret.Data[v1alpha1.CurrentKey] = []byte(rand.Text())
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, v1alpha1.RotatedAtAnnotation, r.time.UTC().Format(time.RFC3339Nano))
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, v1alpha1.RotationsAnnotation, strconv.FormatInt(r.count, 10))
}

func owns(rotation *v1alpha1.Rotation, secret *corev1.Secret) bool {
	return secret.Labels[v1alpha1.OwnerLabel] == string(rotation.UID)
}

// own marks the Secret with a label. One that is to be retained gets no owner reference, because a
// foreground deletion would collect it before any finalizer could step in.
func own(rotation *v1alpha1.Rotation, secret *corev1.Secret) {
	if rotation.Spec.DeletionPolicy == v1alpha1.DeletionPolicyRetain {
		disown(rotation, secret)
	} else if metav1.GetControllerOf(secret) == nil {
		secret.OwnerReferences = append(secret.OwnerReferences, *metav1.NewControllerRef(rotation, v1alpha1.SchemeGroupVersion.WithKind("Rotation")))
	}
	metav1.SetMetaDataLabel(&secret.ObjectMeta, v1alpha1.OwnerLabel, string(rotation.UID))
}

func disown(rotation *v1alpha1.Rotation, secret *corev1.Secret) {
	delete(secret.Labels, v1alpha1.OwnerLabel)
	secret.OwnerReferences = slices.DeleteFunc(secret.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.UID == rotation.UID })
}
