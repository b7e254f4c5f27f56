package main

import (
	"context"
	"fmt"
	"io"
	"reflect"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// watchPause is the time between attempts, and between checks for Leases that have expired.
const watchPause = time.Second

// watchSeconds is how long a watch lasts before the Leases are listed again. A list also shows the
// changes that no watch reports, such as a restore of etcd.
const watchSeconds = 30

// peerWatch prints the elections each time that they change by more than a renewal.
type peerWatch struct {
	*peers
	// shown is the last report without its renewal times, or nil before the first.
	shown []electionStatus
}

// follow prints changes from list on, until ctx ends. It retries through outages, but returns on a 401
// or 403.
func (c *peers) follow(ctx context.Context, list *coordinationv1.LeaseList) error {
	w := &peerWatch{peers: c}
	for outage := false; ; {
		if list != nil {
			if err := w.watchFrom(ctx, list); err != nil {
				return err
			}
		}
		if !backoff.Sleep(ctx, watchPause) {
			return nil
		}
		var err error
		list, err = c.leases.List(ctx, c.options)
		switch {
		case ctx.Err() != nil:
			return nil
		case refused(err):
			return c.explain(err)
		case err != nil && !outage:
			c.note("Lost contact with the server, and trying again: %v", err)
		case err == nil && outage:
			c.note("Back in contact with the server.")
		}
		if outage = err != nil; outage {
			list = nil
		}
	}
}

func refused(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) }

// watchFrom returns nil when it is time to list again.
func (w *peerWatch) watchFrom(ctx context.Context, list *coordinationv1.LeaseList) error {
	leases, options := list.Items, w.options
	if err := w.show(leases); err != nil {
		return err
	}
	options.ResourceVersion, options.TimeoutSeconds = list.ResourceVersion, new(int64(watchSeconds))
	watcher, err := w.leases.Watch(ctx, options)
	if refused(err) {
		return w.explain(err)
	} else if err != nil {
		return nil
	}
	defer watcher.Stop()

	for tick := time.Tick(watchPause); ; {
		select {
		case <-tick:
			// If a Lease seems to have expired, list again: the cause may only be a watch that has stopped
			// delivering.
			if w.hasChanged(w.reportOn(leases)) {
				return nil
			}
		case event := <-watcher.ResultChan():
			lease, ok := event.Object.(*coordinationv1.Lease)
			if !ok {
				return nil
			}
			leases = slices.DeleteFunc(leases, func(old coordinationv1.Lease) bool { return old.UID == lease.UID })
			if event.Type != watch.Deleted {
				leases = append(leases, *lease)
			}
			if err := w.show(leases); err != nil {
				return err
			}
		}
	}
}

func (w *peerWatch) hasChanged(r electionsReport) bool {
	return !reflect.DeepEqual(withoutRenewals(r), w.shown)
}

func (w *peerWatch) show(leases []coordinationv1.Lease) error {
	report := w.reportOn(leases)
	if !w.hasChanged(report) {
		return nil
	}
	first := w.shown == nil
	w.shown = withoutRenewals(report)

	var heading string
	switch {
	case w.format == formatYAML:
		heading = "---\n"
	case !w.format.forPeople(), first:
	case len(report.Items) == 0:
		heading = fmt.Sprintf("\nAt %s no election is left.\n", report.now.Format(time.TimeOnly))
	default:
		heading = fmt.Sprintf("\nAt %s:\n", report.now.Format(time.TimeOnly))
	}
	if _, err := io.WriteString(w.streams.Out, heading); err != nil {
		return err
	}
	return w.print(report)
}

// withoutRenewals leaves out the times that change with every renewal.
func withoutRenewals(r electionsReport) []electionStatus {
	items := slices.Clone(r.Items)
	for i := range items {
		items[i].Peers = slices.Clone(items[i].Peers)
		for j := range items[i].Peers {
			items[i].Peers[j].Renewed = time.Time{}
		}
	}
	return items
}
