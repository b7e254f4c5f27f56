package timerstest

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// reader can list by name, as a timer does. The fake client would need an index for that.
type reader struct{ client.Reader }

func (r reader) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	options := new(client.ListOptions).ApplyOptions(opts)
	if options.FieldSelector == nil {
		return r.Reader.List(ctx, list, options)
	}
	name, byName := options.FieldSelector.RequiresExactMatch("metadata.name")
	if !byName || len(options.FieldSelector.Requirements()) > 1 {
		return r.Reader.List(ctx, list, options)
	}
	options.FieldSelector = nil
	if err := r.Reader.List(ctx, list, options); err != nil {
		return err
	}
	items, err := meta.ExtractList(list)
	if err != nil {
		return err
	}
	return meta.SetList(list, slices.DeleteFunc(items, func(item runtime.Object) bool { return item.(client.Object).GetName() != name }))
}
