package nsselector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// AllowPartial is an option for a List across namespaces. The List leaves out the namespaces that
// have not synced, instead of waiting for them or failing with [ErrIncomplete]. With [Options.FollowShards]
// it also leaves out those of other replicas. Do not use it to conclude that an object does not exist. Other clients ignore it.
func AllowPartial() client.ListOption { return allowPartial{} }

type allowPartial struct{}

func (allowPartial) ApplyToList(*client.ListOptions) {}

func isAllowPartial(opt client.ListOption) bool {
	_, ok := opt.(allowPartial)
	return ok
}

// routeRead is route for a read, which needs a cache that has started.
func (c *selectorCache) routeRead(ctx context.Context, key nscache.Key, namespace string) (*nscache.Informer, error) {
	inf, err := c.route(key, false)
	if _, first := errors.AsType[*cache.ErrResourceNotCached](err); first && !c.api.opts.ReaderFailOnMissingInformer {
		// A stray read must not start watches in every other namespace, where the kind may be refused.
		if namespace != "" && channels.IsClosed(c.started) && !slices.Contains(c.api.always[key.GVK], namespace) {
			if err := c.awaitWatched(ctx, key.GVK.Kind, namespace); err != nil {
				return nil, nscache.UnavailableError{Err: err}
			}
		}
		inf, err = c.route(key, true)
	}
	if inf != nil && !channels.IsClosed(c.started) {
		return nil, &cache.ErrCacheNotStarted{}
	}
	return inf, err
}

func (c *selectorCache) Get(ctx context.Context, name client.ObjectKey, out client.Object, opts ...client.GetOption) error {
	key, err := c.keyOf(out)
	if err != nil {
		return err
	}
	isRequest := c.stores.IsRequest(ctx, key.GVK.GroupKind(), name)
	switch err := c.get(ctx, key, name, out, isRequest, opts); {
	case err == nil:
		return nil
	case errors.Is(err, ErrNotSelected) && c.isAbsent(ctx, name.Namespace):
		return fmt.Errorf("%w: %w", nscache.NotFound(key.GVK, name.Name), err)
	case isRequest:
		return c.endRequest(name.Namespace, err)
	default:
		c.onReadFailed(ctx, key, name.Namespace, err)
		return err
	}
}

func (c *selectorCache) get(ctx context.Context, key nscache.Key, name client.ObjectKey, out client.Object, isRequest bool, opts []client.GetOption) error {
	inf, err := c.routeRead(ctx, key, name.Namespace)
	if err != nil {
		return err
	}
	if inf == nil {
		return c.fixed.Get(ctx, name, out, opts...)
	}
	return inf.Get(ctx, name, out, isRequest, opts...)
}

func (c *selectorCache) List(ctx context.Context, out client.ObjectList, opts ...client.ListOption) error {
	key, err := c.keyOf(out)
	if err != nil {
		return err
	}
	key.GVK.Kind = strings.TrimSuffix(key.GVK.Kind, "List")
	options := new(client.ListOptions).ApplyOptions(opts)
	switch err := c.list(ctx, key, out, options, opts); {
	case err == nil:
		return nil
	case options.Namespace != "" && errors.Is(err, ErrNotSelected) && c.isAbsent(ctx, options.Namespace):
		return nscache.SetItems(out, nil)
	default:
		c.onReadFailed(ctx, key, options.Namespace, err)
		return err
	}
}

func (c *selectorCache) list(ctx context.Context, key nscache.Key, out client.ObjectList, options *client.ListOptions, opts []client.ListOption) error {
	inf, err := c.routeRead(ctx, key, options.Namespace)
	if err != nil {
		return err
	}
	if inf == nil {
		return c.fixed.List(ctx, out, opts...)
	}
	completeness := nscache.FailIfIncomplete
	switch {
	case c.s.opts.PartialLists || slices.ContainsFunc(opts, isAllowPartial):
		completeness = nscache.AllowPartial
	case c.s.opts.CompleteLists:
		completeness = nscache.WaitUntilComplete
	case c.s.opts.FollowShards && options.Namespace == "":
		// This holds even while one replica has every shard, so that the mistake shows before a second starts.
		return errListAcrossShards
	}
	return inf.List(ctx, out, options, completeness)
}

// awaitWatched returns nil if the namespace is watched, once that is known.
func (c *selectorCache) awaitWatched(ctx context.Context, kind, namespace string) error {
	set := c.s.set
	if !c.Selected(namespace) && !channels.WaitFor(ctx, set.Known(), c.stopped) {
		return nscache.NotKnownYet(namespace, cmp.Or(ctx.Err(), nscache.ErrStopped))
	}
	if set.Stopped() {
		return nil
	}
	return set.WhyNotWatched(kind, namespace)
}

// absencesPerSecond paces the reads that confirm that a namespace does not exist.
const absencesPerSecond = 100

// isAbsent reports whether the namespace certainly does not exist. The watch of Namespaces cannot
// tell that from one whose event is still on the way, so the server confirms it for each read.
func (c *selectorCache) isAbsent(ctx context.Context, namespace string) bool {
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return true
	}
	if c.s.set.MayExist(namespace) {
		return false
	}

	ctx, cancel := context.WithTimeout(ctx, c.s.opts.SyncTimeout)
	defer cancel()
	if c.absences.Wait(ctx) != nil {
		return false
	}
	// The documented permissions have no get on Namespaces. The read skips the Group's queues, because a reader
	// should not wait behind thousands of first lists.
	found := &metav1.PartialObjectMetadataList{}
	found.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("NamespaceList"))
	err := c.api.builtin.List(ctx, found, client.MatchingFields{"metadata.name": namespace})
	return err == nil && len(found.Items) == 0
}
