package drain

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// pageSize is client-go's.
const pageSize = 500

// Surveyor asks the API server what a namespace holds. Its fields never change.
type Surveyor struct {
	Client client.Reader
	Group  *listwatch.Group
	// ScopeOf returns the selectors with which the cache watches the kind, and whether it follows the selection.
	ScopeOf func(schema.GroupVersionKind) (scope listwatch.Scope, follows bool, err error)
}

// Survey is what the API server shows of a namespace.
type Survey struct {
	nscache.Findings
	// Refused are the kinds that could not be listed for lack of permission.
	Refused []schema.GroupKind
}

// Survey makes reads that cannot be stale. It goes on past a kind that is refused, and then returns that error.
func (s *Surveyor) Survey(ctx context.Context, namespace string, all nscache.Holds) (result Survey, err error) {
	for _, kind := range all {
		switch failure := s.eachObject(ctx, listwatch.Urgent, namespace, kind.GVK, func(obj metav1.Object) { result.Add(kind, obj) }); {
		case failure == nil, meta.IsNoMatchError(failure), apierrors.IsNotFound(failure): // A kind that is not served has no objects.
		case apierrors.IsForbidden(failure):
			result.Refused = append(result.Refused, kind.GVK.GroupKind())
			err = fmt.Errorf("listing %s: %w", kind.GVK.Kind, failure)
		default:
			return result, fmt.Errorf("listing %s: %w", kind.GVK.Kind, failure)
		}
	}
	result.Sort()
	return result, err
}

func (s *Surveyor) eachObject(
	ctx context.Context, priority listwatch.Priority, namespace string, gvk schema.GroupVersionKind, visit func(metav1.Object),
) error {
	scope, follows, err := s.ScopeOf(gvk)
	if err != nil || !follows {
		return err
	}
	for next := ""; ; {
		page, err := s.listMetadata(ctx, priority, gvk, &client.ListOptions{
			Namespace: namespace, Limit: pageSize, Continue: next,
			Raw: &metav1.ListOptions{LabelSelector: scope.Labels, FieldSelector: scope.Fields},
		})
		if err != nil {
			return err
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		if next = page.Continue; next == "" {
			return nil
		}
	}
}

// probe asks whether the kind may still be listed. An open watch outlives the permission for it.
func (s *Surveyor) probe(ctx context.Context, namespace string, gvk schema.GroupVersionKind) error {
	nothing := &metav1.ListOptions{ResourceVersion: "0", FieldSelector: listwatch.Named("tenure-access-probe").Fields}
	if _, err := s.listMetadata(ctx, listwatch.Urgent, gvk, &client.ListOptions{Namespace: namespace, Raw: nothing}); err != nil {
		return fmt.Errorf("listing %s: %w", gvk.Kind, err)
	}
	return nil
}

func (s *Surveyor) listMetadata(
	ctx context.Context, priority listwatch.Priority, gvk schema.GroupVersionKind, opts *client.ListOptions,
) (*metav1.PartialObjectMetadataList, error) {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
	return list, s.Group.Do(ctx, priority, func(ctx context.Context) error { return s.Client.List(ctx, list, opts) })
}
