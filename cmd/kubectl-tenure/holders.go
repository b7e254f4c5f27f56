package main

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
)

const concurrentLists = 8

// findHolders records what blocks the deletion of each Terminating namespace. A kind that it cannot
// list is recorded as unchecked, and is not an error.
func findHolders(ctx context.Context, cfg *rest.Config, namespaces []namespaceStatus) error {
	namespaces = slices.DeleteFunc(slices.Clone(namespaces), func(n namespaceStatus) bool { return n.Deletion == nil })
	if len(namespaces) == 0 {
		return nil
	}
	discoverer, err := discovery.NewDiscoveryClientForConfig(cfg)
	if err != nil {
		return err
	}
	client, err := metadata.NewForConfig(cfg)
	if err != nil {
		return err
	}
	resources, undiscovered := discoverResources(ctx, discoverer)

	var mu sync.Mutex
	var lists errgroup.Group
	lists.SetLimit(concurrentLists)
	for _, namespace := range namespaces {
		d := namespace.Deletion
		d.Unchecked = slices.Clone(undiscovered)
		for _, resource := range resources {
			lists.Go(func() error {
				name := resource.GroupResource().String()
				holders, others, err := listHolders(ctx, client.Resource(resource).Namespace(namespace.Name), name)
				mu.Lock()
				defer mu.Unlock()
				d.Holders, d.OtherObjects = append(d.Holders, holders...), d.OtherObjects+others
				if err != nil && !apierrors.IsNotFound(err) { // a kind that has just been removed blocks nothing
					d.Unchecked = append(d.Unchecked, unchecked{Name: name, Reason: whyUnlisted(err)})
				}
				return ctx.Err()
			})
		}
	}
	err = lists.Wait()

	for _, namespace := range namespaces {
		slices.SortFunc(namespace.Deletion.Holders, func(a, b holder) int {
			return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Name, b.Name))
		})
		slices.SortFunc(namespace.Deletion.Unchecked, func(a, b unchecked) int { return cmp.Compare(a.Name, b.Name) })
	}
	return err
}

// namespacedResources returns as soon as ctx ends. Discovery takes no context before client-go v0.37.
func namespacedResources(ctx context.Context, client *discovery.DiscoveryClient) ([]*metav1.APIResourceList, error) {
	var lists []*metav1.APIResourceList
	result := make(chan error, 1)
	go func() {
		var err error
		lists, err = client.ServerPreferredNamespacedResources()
		result <- err
	}()
	select {
	case err := <-result:
		return lists, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// discoverResources returns the resources that the namespace controller has to empty.
func discoverResources(ctx context.Context, client *discovery.DiscoveryClient) (resources []schema.GroupVersionResource, failed []unchecked) {
	lists, err := namespacedResources(ctx, client)
	if groups, partly := discovery.GroupDiscoveryFailedErrorGroups(err); partly {
		for version := range groups {
			failed = append(failed, unchecked{Name: version.String(), Reason: "the API is unavailable"})
		}
	} else if err != nil {
		failed = append(failed, unchecked{Name: "every kind", Reason: "discovery failed: " + err.Error()})
	}

	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, lists) {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		switch {
		case err != nil:
			failed = append(failed, unchecked{Name: list.GroupVersion, Reason: err.Error()})
		case version.Group == eventsv1.GroupName: // the core group serves the same objects
		default:
			for _, resource := range list.APIResources {
				resources = append(resources, version.WithResource(resource.Name))
			}
		}
	}
	return resources, failed
}

func listHolders(ctx context.Context, client metadata.ResourceInterface, resource string) (holders []holder, others int, err error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, options)
	})
	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		switch obj := item.(metav1.Object); {
		case obj.GetDeletionTimestamp() != nil:
			holders = append(holders, holder{resource, obj.GetName(), obj.GetFinalizers(), timestamp(obj.GetDeletionTimestamp().Time)})
		case len(obj.GetFinalizers()) > 0:
			holders = append(holders, holder{Resource: resource, Name: obj.GetName(), Finalizers: obj.GetFinalizers()})
		default:
			others++
		}
		return nil
	})
	return holders, others, err
}

func whyUnlisted(err error) string {
	if apierrors.IsForbidden(err) {
		return "you may not list them"
	}
	return err.Error()
}
