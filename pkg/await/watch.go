package await

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure-operator/tenure/internal/versions"
)

// steadyAfter is how long a watch with no events must stay open to count as progress.
const steadyAfter = 5 * time.Second

type event struct {
	Type   watch.EventType `json:"type"`
	Object json.RawMessage `json:"object"`
}

// watch follows changes from w.version. It returns nil if the server ends the watch when asked to.
func (w *wait) watch(ctx context.Context) error {
	maxSilence := w.waiter.opts.MaxSilence
	length := watchLength(maxSilence)
	if w.resync == resyncReplay {
		length = min(length, replayLength())
	}
	req := request{path: w.collection, query: w.query.selectors(), accept: w.query.accept(""), maxSilence: maxSilence}
	req.query.Set("watch", "true")
	req.query.Set("resourceVersion", w.version)
	req.query.Set("allowWatchBookmarks", "true")
	req.query.Set("timeoutSeconds", strconv.Itoa(int(length/time.Second)))

	sent := time.Now()
	body, err := w.waiter.server.open(ctx, req)
	if err != nil {
		return err
	}
	defer body.close()
	w.requestAccepted()
	w.denials = 0

	opened, from := time.Now(), w.version
	w.heard = false
	err = w.follow(ctx, body)
	ended := w.result == nil && errors.Is(err, io.EOF)
	onTime := ended && time.Since(sent) >= length*9/10 // the server's clock may run faster
	if onTime || time.Since(opened) >= steadyAfter {
		w.retryPolicy.progressed()
	}
	switch {
	case onTime:
		if w.resync == resyncReplay || !w.heard || versions.IsOlder(w.version, from) {
			w.resync = resyncReadNext
		}
		return nil
	case w.result == nil && errors.Is(err, errRetestDue):
		return nil
	case ended:
		return errEndedEarly
	default:
		return err
	}
}

// watchLength returns how long the server should keep a watch open. Bookmarks are not guaranteed, so
// the planned end is the only reliable sign that a quiet watch is alive. The length varies to spread
// out the renewals.
func watchLength(maxSilence time.Duration) time.Duration {
	fifth := maxSilence / 5
	return (3*fifth + rand.N(fifth)).Truncate(time.Second)
}

func (w *wait) follow(ctx context.Context, body *stream) error {
	for events := json.NewDecoder(body); ctx.Err() == nil; {
		next, err := w.receive(events, body)
		if err != nil {
			return fmt.Errorf("watching %s: %w", w.collection, err)
		}
		if err := w.handle(next); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// receive returns the next event, or errRetestDue if the goal needs a new test before one arrives.
func (w *wait) receive(events *json.Decoder, body *stream) (next event, err error) {
	if at := w.goal.nextRetest(); !at.IsZero() {
		defer time.AfterFunc(time.Until(at), func() { body.cancel(errRetestDue) }).Stop()
	}
	err = events.Decode(&next)
	return next, err
}

func (w *wait) handle(next event) error {
	switch next.Type {
	case watch.Added, watch.Modified, watch.Deleted:
		obj, err := w.query.decode(next.Object)
		if err != nil {
			return w.finish(err)
		}
		if err := w.floor.check(obj.GetResourceVersion()); err != nil {
			return err
		}
		w.advance(obj.GetResourceVersion())
		if next.Type != watch.Deleted {
			w.waiter.discovery.learnFrom(obj)
		}
		return w.finish(w.goal.update(obj, next.Type == watch.Deleted))
	case watch.Bookmark:
		var bookmark metav1.PartialObjectMetadata
		if err := json.Unmarshal(next.Object, &bookmark); err != nil {
			return fmt.Errorf("decoding a bookmark: %w", err)
		}
		w.advance(bookmark.ResourceVersion)
		return nil
	case watch.Error:
		var failure apierrors.StatusError
		if err := json.Unmarshal(next.Object, &failure.ErrStatus); err != nil {
			return fmt.Errorf("decoding a watch error: %w", err)
		}
		return &failure
	default:
		return fmt.Errorf("watching %s: unknown event type %q", w.collection, next.Type)
	}
}

func (w *wait) advance(version string) {
	w.heard = true
	if version != "" && version != w.version {
		w.version = version
		w.retryPolicy.progressed()
	}
}
