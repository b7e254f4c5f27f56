package listwatch

import (
	"context"
	"io"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/versions"
)

// pageSize is client-go's.
const pageSize = 500

// pageRequest asks for one page. That is consistent, unless notOlderThan or since allows an older one.
type pageRequest struct {
	priority Priority
	limit    int64
	token    string
	keep     func(namespace string) bool // nil keeps all

	notOlderThan string
	// since, if set, allows the version of any consistent list of the kind that was sent after it.
	since time.Time
}

func keepNone(string) bool { return false }

type page struct {
	metav1.ListMeta
	objects []client.Object
	// asOf is a time before which a first page shows every write. It means nothing with notOlderThan.
	asOf time.Time
}

// listPage never returns a page that is older than was asked for, which could bring deleted objects back.
//
// Where a version is new enough, it takes what the server's cache has and checks the version itself. Asking for
// that version would not do. Before Kubernetes 1.31, or on etcd before 3.5.13, the cache of a quiet kind
// never learns of it, and answers with a 504 after three seconds.
func (w *ListWatcher) listPage(ctx context.Context, request pageRequest) (got page, err error) {
	if !request.since.IsZero() {
		done := w.kind.awaitVersion(ctx, request.priority, request.since)
		defer done()
	}
	var isTooOld bool
	err = w.kind.do(ctx, request.priority, func(ctx context.Context) (err error) {
		w.deadline.noteSent()
		floor, asOf := w.floorFor(request)
		if !versions.IsOrdered(floor) {
			got, err = w.sendList(ctx, metav1.ListOptions{Limit: request.limit, Continue: request.token}, request.keep)
			return err
		}
		got, err = w.sendList(ctx, metav1.ListOptions{ResourceVersion: "0", ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan}, request.keep)
		got.asOf = asOf
		// An aggregated API may not know these options.
		isTooOld = err == nil && !versions.HasReached(got.ResourceVersion, floor) || apierrors.IsBadRequest(err) || apierrors.IsInvalid(err)
		return err
	})
	if isTooOld {
		return w.listPage(ctx, pageRequest{priority: w.priority(followUp), limit: request.limit, keep: request.keep})
	}
	return got, err
}

// floorFor returns the oldest version that will do, if one is known.
func (w *ListWatcher) floorFor(request pageRequest) (version string, asOf time.Time) {
	since := request.since
	if since.IsZero() {
		return request.notOlderThan, time.Time{}
	}
	if notBefore := w.notBefore.Load(); notBefore != nil && notBefore.After(since) {
		since = *notBefore
	}
	if version, asOf, ok := w.kind.versionSince(since); ok {
		return version, asOf
	}
	return "", time.Time{}
}

// serverVersion returns a version that the server has had after since.
func (w *ListWatcher) serverVersion(ctx context.Context, priority Priority, since time.Time) (version string, err error) {
	done := w.kind.awaitVersion(ctx, priority, since)
	defer done()
	err = w.kind.do(ctx, priority, func(ctx context.Context) error {
		if known, _, ok := w.kind.versionSince(since); ok {
			version = known
			return nil
		}
		got, err := w.sendList(ctx, metav1.ListOptions{Limit: 1}, keepNone)
		version = got.ResourceVersion
		return err
	})
	return version, err
}

func (w *ListWatcher) sendList(ctx context.Context, opts metav1.ListOptions, keep func(namespace string) bool) (page, error) {
	got := page{asOf: time.Now()}
	body, items, err := w.send(ctx, opts)
	if err != nil {
		return page{}, err
	}
	defer body.Close() //nolint:errcheck // It has only been read.
	got.ListMeta, err = items.readList(body, func(obj client.Object) {
		if keep == nil || keep(obj.GetNamespace()) {
			got.objects = append(got.objects, w.Prepare(obj))
		}
	})
	if err != nil {
		return page{}, err
	}
	_, _ = io.Copy(io.Discard, body) // HTTP/1 reuses a connection only after the reply's end.
	if opts.ResourceVersion == "" && opts.Continue == "" {
		w.kind.noteVersion(got.ResourceVersion, got.asOf)
	}
	return got, nil
}

func (w *ListWatcher) send(ctx context.Context, opts metav1.ListOptions) (io.ReadCloser, *decoder, error) {
	opts.LabelSelector, opts.FieldSelector = w.Scope.Labels, w.Scope.Fields
	return w.Client.open(ctx, w.Example, w.Namespace, opts)
}
