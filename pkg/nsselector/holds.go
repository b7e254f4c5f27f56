package nsselector

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/requests"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// livePageSize is client-go's page size.
const livePageSize = 500

// holds is immutable. It is by group and kind, since every version shows the same objects.
type holds map[schema.GroupKind]kindHold

type kindHold struct {
	gvk        schema.GroupVersionKind
	finalizers []string
}

// finalizerOf returns the first of obj's finalizers that is a hold.
func (h kindHold) finalizerOf(obj metav1.Object) (string, bool) {
	for _, finalizer := range obj.GetFinalizers() {
		if slices.Contains(h.finalizers, finalizer) {
			return finalizer, true
		}
	}
	return "", false
}

func (s *Selector) addHold(a *api, hold Hold) error {
	if err := hold.validate(); err != nil {
		return err
	}
	gvk, err := apiutil.GVKForObject(hold.Object, a.opts.Scheme)
	if err != nil {
		return fmt.Errorf("its Object has no known kind; add it to the manager's scheme, or set its apiVersion and kind: %w", err)
	}

	if a.hasOwnNamespaces(gvk) {
		return nil // Its objects stay watched whatever is selected.
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	next := maps.Clone(*s.holds.Load())
	old := next[gvk.GroupKind()]
	if slices.Contains(old.finalizers, hold.Finalizer) {
		return nil
	}
	next[gvk.GroupKind()] = kindHold{gvk: cmp.Or(old.gvk, gvk), finalizers: append(slices.Clone(old.finalizers), hold.Finalizer)}
	s.holds.Store(&next)
	for _, m := range s.members {
		for _, w := range m.watches {
			w.revealHeld()
		}
		m.drained = false
		m.wake.send()
	}
	clear(s.record.released)
	s.reviewAll()
	return nil
}

// findings are what a look at one namespace's objects shows.
type findings struct {
	holders []Holder
	// unmarked is whether an object of a Hold kind is not being deleted, and so may yet get a finalizer.
	unmarked bool
	// refused are the kinds that a live read was not allowed to list.
	refused []schema.GroupKind
}

func (f *findings) add(hold kindHold, obj metav1.Object) {
	if finalizer, held := hold.finalizerOf(obj); held {
		f.holders = append(f.holders, Holder{Kind: hold.gvk.GroupKind(), Name: obj.GetName(), Finalizer: finalizer})
	}
	f.unmarked = f.unmarked || obj.GetDeletionTimestamp() == nil
}

// sort also merges what several forms of one kind have reported.
func (f *findings) sort() {
	slices.SortFunc(f.holders, func(a, b Holder) int {
		return cmp.Or(cmp.Compare(a.Kind.Group, b.Kind.Group), cmp.Compare(a.Kind.Kind, b.Kind.Kind), cmp.Compare(a.Name, b.Name))
	})
	f.holders = slices.Compact(f.holders)
}

// survey is findings from the cache.
type survey struct {
	findings
	objects int
	// finalized is a kind of which some object holds the namespace or waits for a finalizer.
	finalized *informer
}

func surveyCache(watches []*watch, all holds) survey {
	var result survey
	for _, w := range watches {
		hold, isHold := all[w.informer.gvk.GroupKind()]
		w.mu.RLock()
		result.objects += len(w.objects)
		for _, obj := range w.objects {
			if isHold {
				result.add(hold, obj)
			}
			if _, held := hold.finalizerOf(obj); held || result.finalized == nil && isFinalizing(obj) {
				result.finalized = w.informer
			}
		}
		w.mu.RUnlock()
	}
	result.sort()
	return result
}

func isFinalizing(obj metav1.Object) bool {
	return obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) > 0
}

// surveyLive asks the server, with reads that cannot be stale. It goes on past a kind that is refused.
func (a *api) surveyLive(ctx context.Context, namespace string, all holds) (result findings, err error) {
	for _, hold := range all {
		switch failure := a.surveyKind(ctx, namespace, hold, &result); {
		case failure == nil, meta.IsNoMatchError(failure), apierrors.IsNotFound(failure): // A kind that is not served has no objects.
		case apierrors.IsForbidden(failure):
			result.refused = append(result.refused, hold.gvk.GroupKind())
			err = fmt.Errorf("listing %s: %w", hold.gvk.Kind, failure)
		default:
			return result, fmt.Errorf("listing %s: %w", hold.gvk.Kind, failure)
		}
	}
	result.sort()
	return result, err
}

func (a *api) surveyKind(ctx context.Context, namespace string, hold kindHold, result *findings) error {
	if follows, err := a.follows(hold.gvk); err != nil || !follows {
		return err
	}
	config := a.configFor(hold.gvk)
	for next := ""; ; {
		page, err := a.listMetadata(ctx, hold.gvk, &client.ListOptions{
			Namespace: namespace, Limit: livePageSize, Continue: next,
			Raw: &metav1.ListOptions{LabelSelector: config.scope.Labels, FieldSelector: config.scope.Fields},
		})
		if err != nil {
			return err
		}
		for i := range page.Items {
			result.add(hold, &page.Items[i])
		}
		if next = page.Continue; next == "" {
			return nil
		}
	}
}

// probe asks whether the kind may still be listed. An open watch outlives the right to it.
func (a *api) probe(ctx context.Context, namespace string, gvk schema.GroupVersionKind) error {
	nothing := &metav1.ListOptions{ResourceVersion: "0", FieldSelector: listwatch.Named("tenure-access-probe").Fields}
	if _, err := a.listMetadata(ctx, gvk, &client.ListOptions{Namespace: namespace, Raw: nothing}); err != nil {
		return fmt.Errorf("listing %s: %w", gvk.Kind, err)
	}
	return nil
}

func (a *api) listMetadata(ctx context.Context, gvk schema.GroupVersionKind, opts *client.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
	return list, a.limiter.Do(ctx, requests.Urgent, func(ctx context.Context) error { return a.objects.List(ctx, list, opts) })
}
