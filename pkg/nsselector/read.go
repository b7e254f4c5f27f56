package nsselector

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	operators "k8s.io/apimachinery/pkg/selection"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// AllowPartial is an option for a List across namespaces. The List leaves out the namespaces that
// have not synced, instead of waiting for them or failing with [ErrIncomplete]. Do not use it to
// conclude that an object does not exist. Other clients ignore it.
func AllowPartial() client.ListOption { return allowPartial{} }

type allowPartial struct{}

func (allowPartial) ApplyToList(*client.ListOptions) {}

func isAllowPartial(opt client.ListOption) bool {
	_, ok := opt.(allowPartial)
	return ok
}

// routeRead is route for a read, which needs a cache that has started.
func (c *selectorCache) routeRead(ctx context.Context, out runtime.Object, isList bool, namespace string) (*informer, error) {
	key, err := c.keyOf(out)
	if err != nil {
		return nil, err
	}
	if isList {
		key.gvk.Kind = strings.TrimSuffix(key.gvk.Kind, "List")
	}
	inf, err := c.route(key, false)
	if _, first := errors.AsType[*cache.ErrResourceNotCached](err); first && !c.api.opts.ReaderFailOnMissingInformer {
		// A stray read must not start watches in every other namespace, where the kind may be refused.
		if namespace != "" && isClosed(c.s.started) {
			if err := c.s.awaitMember(ctx, key.gvk.Kind, namespace); err != nil {
				return nil, err
			}
		}
		inf, err = c.route(key, true)
	}
	if inf != nil && !isClosed(c.s.started) {
		return nil, &cache.ErrCacheNotStarted{}
	}
	return inf, err
}

func (c *selectorCache) Get(ctx context.Context, name client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	err := c.get(ctx, name, out, opts)
	if errors.Is(err, ErrNotSelected) {
		return c.getUnwatched(ctx, name, out, err)
	}
	return err
}

func (c *selectorCache) get(ctx context.Context, name client.ObjectKey, out client.Object, opts []client.GetOption) error {
	inf, err := c.routeRead(ctx, out, false, name.Namespace)
	if err != nil {
		return err
	}
	if inf == nil {
		return c.fixed.Get(ctx, name, out, opts...)
	}
	w, err := inf.readable(ctx, name.Namespace)
	if err != nil {
		return err
	}

	w.mu.RLock()
	cached := w.objects[name.Name]
	w.mu.RUnlock()
	if cached == nil {
		return notFound(inf.gvk, name.Name)
	}
	unsafe := len(opts) > 0 && ptr.Deref(new(client.GetOptions).ApplyOptions(opts).UnsafeDisableDeepCopy, false)
	from, to := reflect.ValueOf(inf.handOut(cached, unsafe)), reflect.ValueOf(out)
	if from.Type() != to.Type() {
		return fmt.Errorf("nsselector: the cache has a %s, but a %s was asked for", from.Type(), to.Type())
	}
	to.Elem().Set(from.Elem())
	return nil
}

// notFound is the stock cache's error, which has the kind in place of the resource.
func notFound(gvk schema.GroupVersionKind, name string) error {
	return apierrors.NewNotFound(schema.GroupResource{Group: gvk.Group, Resource: gvk.Kind}, name)
}

func (c *selectorCache) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) error {
	options := new(client.ListOptions).ApplyOptions(opts)
	err := c.list(ctx, out, options, opts)
	if options.Namespace != "" && errors.Is(err, ErrNotSelected) && c.s.isAbsent(ctx, options.Namespace) {
		return setItems(out, nil)
	}
	return err
}

func (c *selectorCache) list(ctx context.Context, out client.ObjectList, options *client.ListOptions, opts []client.ListOption) error {
	inf, err := c.routeRead(ctx, out, true, options.Namespace)
	if err != nil {
		return err
	}
	if inf == nil {
		return c.fixed.List(ctx, out, opts...)
	}
	if options.Continue != "" {
		return errors.New("continue list option is not supported by the cache")
	}
	terms, err := inf.termsOf(options.FieldSelector)
	if err != nil {
		return err
	}

	watches := make([]*watch, 1)
	if options.Namespace != "" {
		watches[0], err = inf.readable(ctx, options.Namespace)
	} else {
		watches, err = inf.allReadable(ctx, terms, c.s.opts.PartialLists || slices.ContainsFunc(opts, isAllowPartial))
	}
	if err != nil {
		return err
	}

	var items []runtime.Object
	for _, w := range watches {
		items = w.appendMatches(items, terms, options.LabelSelector)
		if options.Limit > 0 && int64(len(items)) >= options.Limit {
			items = items[:options.Limit]
			break
		}
	}
	for i, item := range items {
		items[i] = inf.handOut(item, ptr.Deref(options.UnsafeDisableDeepCopy, false))
	}
	return setItems(out, items)
}

func setItems(out client.ObjectList, items []runtime.Object) error {
	if err := meta.SetList(out, items); err != nil {
		return err
	}
	out.SetContinue("continue-not-supported") // As the stock cache does, so that a pager fails instead of stopping short.
	return nil
}

// handOut returns what a reader gets of a cached object.
func (i *informer) handOut(cached runtime.Object, unsafe bool) runtime.Object {
	if unsafe || i.config.unsafeRead {
		return cached
	}
	copied := cached.DeepCopyObject()
	copied.GetObjectKind().SetGroupVersionKind(i.gvk)
	return copied
}

func (i *informer) termsOf(selector fields.Selector) ([]term, error) {
	if selector == nil {
		return nil, nil
	}
	requirements, indexes := selector.Requirements(), *i.indexes.Load()
	inexact := func(r fields.Requirement) bool {
		return r.Operator != operators.Equals && r.Operator != operators.DoubleEquals
	}
	if len(requirements) == 0 || slices.ContainsFunc(requirements, inexact) {
		return nil, errors.New("non-exact field matches are not supported by the cache")
	}
	terms := make([]term, len(requirements))
	for n, requirement := range requirements {
		position := slices.IndexFunc(indexes, func(x fieldIndex) bool { return x.field == requirement.Field })
		if position < 0 {
			return nil, fmt.Errorf("index with name %s%s does not exist; add it with IndexField", fieldPrefix, requirement.Field)
		}
		terms[n] = term{position, requirement.Value}
	}
	return terms, nil
}

// appendMatches appends the cached objects, not copies, that meet all terms and the selector, if any.
func (w *watch) appendMatches(items []runtime.Object, terms []term, selector labels.Selector) []runtime.Object {
	for _, t := range terms {
		w.buildIndexes(t.position + 1)
	}
	before := len(items)
	items = w.appendIndexed(items, terms)
	if selector == nil {
		return items
	}
	// The selector may be the adopter's code, so it runs after the lock is released.
	kept := slices.DeleteFunc(items[before:], func(item runtime.Object) bool {
		return !selector.Matches(labels.Set(item.(client.Object).GetLabels()))
	})
	return items[:before+len(kept)]
}

func (w *watch) appendIndexed(items []runtime.Object, terms []term) []runtime.Object {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if len(terms) == 0 {
		items = slices.Grow(items, len(w.objects))
		for _, obj := range w.objects {
			items = append(items, obj)
		}
		return items
	}
	for name := range w.indexes[terms[0].position][terms[0].value] {
		// An index function that changes its answer leaves names behind.
		obj, cached := w.objects[name]
		if cached && !slices.ContainsFunc(terms[1:], func(t term) bool { return !w.indexes[t.position][t.value].Has(name) }) {
			items = append(items, obj)
		}
	}
	return items
}
