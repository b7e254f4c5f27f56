package nscache

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
)

const (
	// AnyFinalizer is the hold of every finalizer that some operator has to remove.
	AnyFinalizer = "*"
	// GuardPrefix starts the finalizer of any deployment's guard.
	GuardPrefix = "tenure.dev/guard-"
)

// HoldRegistry has the holds of one Selector. The zero value has none.
type HoldRegistry struct{ current atomic.Pointer[Holds] }

// Holds are the finalizers that keep a deselected namespace watched. The map is immutable.
// It is by group and kind, since every version shows the same objects.
type Holds map[schema.GroupKind]HeldKind

// HeldKind is the holds on one kind.
type HeldKind struct {
	GVK        schema.GroupVersionKind
	finalizers []string
}

// Current returns the holds of the moment.
func (r *HoldRegistry) Current() Holds { return ptr.Deref(r.current.Load(), nil) }

// Add reports whether the hold is new.
func (r *HoldRegistry) Add(gvk schema.GroupVersionKind, finalizer string) bool {
	for {
		before, next := r.current.Load(), Holds{}
		maps.Copy(next, ptr.Deref(before, nil))
		old := next[gvk.GroupKind()]
		if slices.Contains(old.finalizers, finalizer) {
			return false
		}
		next[gvk.GroupKind()] = HeldKind{GVK: cmp.Or(old.GVK, gvk), finalizers: append(slices.Clone(old.finalizers), finalizer)}
		if r.current.CompareAndSwap(before, &next) {
			return true
		}
	}
}

// Count is the number of holds, which only grows.
func (s Holds) Count() (count int) {
	for _, kind := range s {
		count += len(kind.finalizers)
	}
	return count
}

// FinalizerOf returns the first of obj's finalizers that is a hold.
func (k HeldKind) FinalizerOf(obj metav1.Object) (string, bool) {
	for _, finalizer := range obj.GetFinalizers() {
		if slices.Contains(k.finalizers, finalizer) || slices.Contains(k.finalizers, AnyFinalizer) && isOperators(finalizer) {
			return finalizer, true
		}
	}
	return "", false
}

// Names reports whether one of obj's finalizers is held by name.
func (k HeldKind) Names(obj metav1.Object) bool {
	return slices.ContainsFunc(obj.GetFinalizers(), func(finalizer string) bool { return slices.Contains(k.finalizers, finalizer) })
}

// isFinalizing reports whether obj is being deleted and waits for a finalizer, of any name.
func isFinalizing(obj metav1.Object) bool {
	return obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) > 0
}

// isOperators is false for the finalizers that Kubernetes itself removes, and for the guard's.
func isOperators(finalizer string) bool {
	domain, _, _ := strings.Cut(finalizer, "/")
	isKubernetes := domain == "kubernetes" || strings.HasSuffix("."+domain, ".kubernetes.io") ||
		finalizer == metav1.FinalizerOrphanDependents || finalizer == metav1.FinalizerDeleteDependents
	return !isKubernetes && !strings.HasPrefix(finalizer, GuardPrefix)
}

func hasOperatorsFinalizer(obj metav1.Object) bool {
	return slices.ContainsFunc(obj.GetFinalizers(), isOperators)
}

// awaitsOperator reports whether obj is being deleted, and some operator has to finalize it.
func awaitsOperator(obj metav1.Object) bool {
	return obj.GetDeletionTimestamp() != nil && hasOperatorsFinalizer(obj)
}

// Holder is an object that keeps a namespace from leaving.
type Holder struct {
	Kind      schema.GroupKind
	Name      string
	Finalizer string
}

// Findings are what a look at one namespace's objects shows.
type Findings struct {
	Holders []Holder
	// MayGrow is whether an object of a held kind is not being deleted, and so may yet get a finalizer.
	MayGrow bool
	// Drains is whether some holder has a finalizer that is held by name, and that this operator is about to remove.
	Drains bool
}

// Add takes an object of the kind.
func (f *Findings) Add(kind HeldKind, obj metav1.Object) {
	if finalizer, held := kind.FinalizerOf(obj); held {
		f.Holders = append(f.Holders, Holder{Kind: kind.GVK.GroupKind(), Name: obj.GetName(), Finalizer: finalizer})
	}
	f.MayGrow = f.MayGrow || obj.GetDeletionTimestamp() == nil
}

// Sort also merges what several forms of one kind have reported.
func (f *Findings) Sort() {
	slices.SortFunc(f.Holders, func(a, b Holder) int {
		return cmp.Or(cmp.Compare(a.Kind.Group, b.Kind.Group), cmp.Compare(a.Kind.Kind, b.Kind.Kind), cmp.Compare(a.Name, b.Name))
	})
	f.Holders = slices.Compact(f.Holders)
}
