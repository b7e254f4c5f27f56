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

// liveSurvey is what the API server shows of a namespace.
type liveSurvey struct {
	nscache.Findings
	// refused are the kinds that could not be listed for lack of permission.
	refused []schema.GroupKind
}

// survey makes reads that cannot be stale. It goes on past a kind that is refused, and then returns that error.
func (d *Drains) survey(ctx context.Context, namespace string, all nscache.Holds) (result liveSurvey, err error) {
	for _, kind := range all {
		add := func(obj metav1.Object) {
			result.Add(kind, obj)
			result.Drains = result.Drains || kind.Names(obj)
		}
		switch failure := d.eachObject(ctx, listwatch.Urgent, namespace, kind.GVK, add); {
		case failure == nil, meta.IsNoMatchError(failure), apierrors.IsNotFound(failure): // A kind that is not served has no objects.
		case apierrors.IsForbidden(failure):
			result.refused = append(result.refused, kind.GVK.GroupKind())
			err = fmt.Errorf("listing %s: %w", kind.GVK.Kind, failure)
		default:
			return result, fmt.Errorf("listing %s: %w", kind.GVK.Kind, failure)
		}
	}
	result.Sort()
	return result, err
}

func (d *Drains) eachObject(
	ctx context.Context, priority listwatch.Priority, namespace string, gvk schema.GroupVersionKind, visit func(metav1.Object),
) error {
	gvk = d.servedVersionOf(gvk)
	scope, follows, err := d.ScopeOf(gvk)
	if err != nil || !follows {
		return err
	}
	for next := ""; ; {
		page, err := d.listMetadata(ctx, priority, gvk, &client.ListOptions{
			Namespace: namespace, Limit: pageSize, Continue: next,
			Raw: &metav1.ListOptions{LabelSelector: scope.Labels, FieldSelector: scope.Fields},
		})
		if err != nil {
			return err
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		next = page.Continue
		if next == "" {
			return nil
		}
	}
}

// servedVersionOf is for a kind from the record, whose version may have been retired since.
func (d *Drains) servedVersionOf(gvk schema.GroupVersionKind) schema.GroupVersionKind {
	mapper := d.Objects.RESTMapper()
	if _, err := mapper.RESTMapping(gvk.GroupKind(), gvk.Version); meta.IsNoMatchError(err) {
		if preferred, err := mapper.RESTMapping(gvk.GroupKind()); err == nil {
			return preferred.GroupVersionKind
		}
	}
	return gvk
}

// probe asks whether the kind may still be listed. An open watch outlives the permission for it.
func (d *Drains) probe(ctx context.Context, namespace string, gvk schema.GroupVersionKind) error {
	nothing := &metav1.ListOptions{ResourceVersion: "0", FieldSelector: listwatch.Named("tenure-access-probe").Fields}
	if _, err := d.listMetadata(ctx, listwatch.Urgent, gvk, &client.ListOptions{Namespace: namespace, Raw: nothing}); err != nil {
		return fmt.Errorf("listing %s: %w", gvk.Kind, err)
	}
	return nil
}

func (d *Drains) listMetadata(
	ctx context.Context, priority listwatch.Priority, gvk schema.GroupVersionKind, opts *client.ListOptions,
) (*metav1.PartialObjectMetadataList, error) {
	list := &metav1.PartialObjectMetadataList{}
	list.SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
	return list, d.Set.Group.Do(ctx, priority, func(ctx context.Context) error { return d.Objects.List(ctx, list, opts) })
}
