package await

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// pageSize is the same as in client-go's pager.
const pageSize = "500"

// read passes the current state to the goal. It sends no resource version, which makes it a consistent
// read: at least as new as anything that the caller can have seen.
func (w *wait) read(ctx context.Context) error {
	if w.getOnly && w.polling() {
		return w.get(ctx)
	}
	w.getOnly = false
	listErr := w.list(ctx)
	if w.result != nil || w.query.name == "" || !verbDenied(listErr) {
		return listErr
	}
	switch err := w.get(ctx); {
	case verbDenied(err):
		return listErr // this error names the verb that the user should grant
	case err != nil:
		return err
	}
	w.getOnly = true
	w.startPolling()
	return nil
}

func (w *wait) list(ctx context.Context) error {
	req := request{path: w.collection, query: w.query.selectors(), accept: w.query.accept("List"), maxSilence: w.waiter.opts.MaxSilence}
	req.query.Set("limit", pageSize)
	req.admitted, w.admitted = w.admitted, false
	var objects []client.Object
	for {
		var page struct {
			Kind     string            `json:"kind"`
			Metadata *metav1.ListMeta  `json:"metadata"`
			Items    []json.RawMessage `json:"items"`
		}
		if err := w.waiter.server.read(ctx, req, &page); err != nil {
			return err
		}
		if page.Metadata == nil || page.Kind == "Status" {
			// Treating this as an empty list would report a deletion.
			return fmt.Errorf("reading %s: the answer is not a list", req.path)
		}
		if err := w.floor.check(page.Metadata.ResourceVersion); err != nil {
			return err
		}
		for _, item := range page.Items {
			obj, err := w.query.decode(item)
			if err != nil {
				return w.finish(err)
			}
			objects = append(objects, obj)
		}
		if page.Metadata.Continue == "" {
			return w.accept(objects, page.Metadata.ResourceVersion)
		}
		req.query.Set("continue", page.Metadata.Continue)
		req.admitted = false
	}
}

// get reads one object. It gives no version to watch from, because an object's own version may have
// been compacted long ago.
func (w *wait) get(ctx context.Context) error {
	req := request{path: path.Join(w.collection, w.query.name), accept: w.query.accept(""), maxSilence: w.waiter.opts.MaxSilence}
	var data json.RawMessage
	err := w.waiter.server.read(ctx, req, &data)
	if isAbsent(err, w.query.name) {
		return w.accept(nil, "")
	}
	if err != nil {
		return err
	}
	obj, err := w.query.decode(data)
	if err != nil {
		return w.finish(err)
	}
	if obj.GetName() != w.query.name {
		return fmt.Errorf("reading %s: the answer is not that object", req.path)
	}
	return w.accept([]client.Object{obj}, "")
}

func (w *wait) accept(objects []client.Object, version string) error {
	if w.query.name != "" && len(objects) > 0 {
		if err := w.floor.check(objects[0].GetResourceVersion()); err != nil {
			return err
		}
	}
	w.requestAccepted()
	w.floor.reached()
	w.version, w.resync = version, resyncNone
	for _, obj := range objects {
		w.waiter.discovery.learnFrom(obj)
	}
	return w.finish(w.goal.replace(objects))
}

// isAbsent reports whether err is a 404 for the object itself, rather than for its kind or from a
// proxy.
func isAbsent(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(status) && cmp.Or(status.ErrStatus.Details, &metav1.StatusDetails{}).Name == name
}
