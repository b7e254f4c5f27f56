package nscache

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	operators "k8s.io/apimachinery/pkg/selection"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Completeness is what a List across namespaces does about those that have not synced.
type Completeness int

const (
	// FailIfIncomplete waits for the namespaces that are syncing, and fails if one of them does.
	FailIfIncomplete Completeness = iota
	// AllowPartial leaves them out.
	AllowPartial
	// WaitUntilComplete waits until all have synced.
	WaitUntilComplete
)

// Get is client.Reader's. isRequest is the result of [Cache.IsRequest].
func (i *Informer) Get(ctx context.Context, name client.ObjectKey, out client.Object, isRequest bool, opts ...client.GetOption) error {
	s, err := i.awaitStore(ctx, name.Namespace, isRequest)
	if err != nil {
		return UnavailableError{err}
	}
	cached := s.get(name.Name)
	if s.namespace.dormant.Load() && i.cache.mayBeRequest(ctx, i.kind.GVK.GroupKind()) {
		if err := i.admitRequest(ctx, cached); err != nil {
			return err
		}
	}
	if cached == nil {
		return NotFound(i.kind.GVK, name.Name)
	}
	unsafe := len(opts) > 0 && ptr.Deref(new(client.GetOptions).ApplyOptions(opts).UnsafeDisableDeepCopy, false)
	from, to := reflect.ValueOf(i.handOut(cached, unsafe)), reflect.ValueOf(out)
	if from.Type() != to.Type() {
		return fmt.Errorf("nsselector: the cache has a %s, but a %s was asked for", from.Type(), to.Type())
	}
	to.Elem().Set(from.Elem())
	return nil
}

// NotFound is the stock cache's error, which has the kind in place of the resource.
func NotFound(gvk schema.GroupVersionKind, name string) error {
	return apierrors.NewNotFound(schema.GroupResource{Group: gvk.Group, Resource: gvk.Kind}, name)
}

// List is client.Reader's.
func (i *Informer) List(ctx context.Context, out client.ObjectList, options *client.ListOptions, completeness Completeness) error {
	if options.Continue != "" {
		return errors.New("continue list option is not supported by the cache")
	}
	terms, err := i.termsOf(options.FieldSelector)
	if err != nil {
		return err
	}

	stores := make([]*namespaceStore, 1)
	// Of a dormant namespace, a List has more than the objects being deleted only if it is for that namespace.
	whole := options.Namespace
	if whole == "" {
		whole = i.cache.worksIn(ctx)
	}
	isWhole := func(s *namespaceStore) bool { return !s.namespace.dormant.Load() || s.namespace.name == whole }
	switch {
	case options.Namespace != "":
		stores[0], err = i.awaitStore(ctx, options.Namespace, false)
		if err != nil {
			return UnavailableError{err}
		}
	case completeness == WaitUntilComplete:
		stores, err = i.awaitComplete(ctx, terms, isWhole)
	default:
		stores, err = i.awaitSettled(ctx, terms, completeness == AllowPartial, isWhole)
	}
	if err != nil {
		return UnavailableError{fmt.Errorf("nsselector: %w: %w", ErrIncomplete, err)}
	}

	var items []runtime.Object
	for _, s := range stores {
		items = s.appendMatches(items, terms, options.LabelSelector, !isWhole(s))
		if options.Limit > 0 && int64(len(items)) >= options.Limit {
			items = items[:options.Limit]
			break
		}
	}
	for n, item := range items {
		items[n] = i.handOut(item, ptr.Deref(options.UnsafeDisableDeepCopy, false))
	}
	return SetItems(out, items)
}

// SetItems fills out as the stock cache does. See CacheReader.List in
// https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/cache/internal/cache_reader.go.
func SetItems(out client.ObjectList, items []runtime.Object) error {
	if err := meta.SetList(out, items); err != nil {
		return err
	}
	out.SetContinue("continue-not-supported") // A pager then fails instead of stopping short.
	return nil
}

// handOut returns what a reader gets of a cached object.
func (i *Informer) handOut(cached runtime.Object, unsafe bool) runtime.Object {
	if unsafe || i.kind.UnsafeRead {
		return cached
	}
	copied := cached.DeepCopyObject()
	copied.GetObjectKind().SetGroupVersionKind(i.kind.GVK)
	return copied
}

func (i *Informer) termsOf(selector fields.Selector) ([]term, error) {
	if selector == nil {
		return nil, nil
	}
	requirements := selector.Requirements()
	inexact := func(r fields.Requirement) bool {
		return r.Operator != operators.Equals && r.Operator != operators.DoubleEquals
	}
	if len(requirements) == 0 || slices.ContainsFunc(requirements, inexact) {
		return nil, errors.New("non-exact field matches are not supported by the cache")
	}
	terms := make([]term, len(requirements))
	for n, requirement := range requirements {
		position := i.positionOf(fieldPrefix + requirement.Field)
		if position < 0 {
			return nil, fmt.Errorf("index with name %s%s does not exist; add it with IndexField", fieldPrefix, requirement.Field)
		}
		terms[n] = term{position, requirement.Value}
	}
	return terms, nil
}

// appendMatches appends the cached objects, not copies, that meet all terms and the selector, if any.
func (s *namespaceStore) appendMatches(items []runtime.Object, terms []term, selector labels.Selector, onlyDeleting bool) []runtime.Object {
	for _, t := range terms {
		s.buildIndexes(t.position + 1)
	}
	before := len(items)
	items = s.appendIndexed(items, terms)
	if selector == nil && !onlyDeleting {
		return items
	}
	// The selector may be the adopter's code, so it runs after the lock is released.
	kept := slices.DeleteFunc(items[before:], func(item runtime.Object) bool {
		obj := item.(client.Object)
		return onlyDeleting && !awaitsOperator(obj) || selector != nil && !selector.Matches(labels.Set(obj.GetLabels()))
	})
	return items[:before+len(kept)]
}

func (s *namespaceStore) appendIndexed(items []runtime.Object, terms []term) []runtime.Object {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if len(terms) == 0 {
		items = slices.Grow(items, s.objects.len())
		for _, obj := range s.objects.all {
			items = append(items, obj)
		}
		return items
	}
	for name := range s.indexes[terms[0].position][terms[0].value] {
		// An index function that changes its answer leaves names behind.
		obj := s.objects.get(name)
		if obj != nil && !slices.ContainsFunc(terms[1:], func(t term) bool { return !s.indexes[t.position][t.value].Has(name) }) {
			items = append(items, obj)
		}
	}
	return items
}
