package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"reflect"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/tenure-operator/tenure/internal/backoff"
	leaseclient "github.com/tenure-operator/tenure/internal/lease"
)

const (
	// watchPause is the time between attempts, and between checks for Leases that have expired.
	watchPause = time.Second
	// listInterval is how often the Leases are listed again. A list also shows the changes that no
	// watch reports, such as a restore of etcd.
	listInterval = 30 * time.Second
)

// peerWatch prints the elections each time that they change by more than a renewal. Only the
// goroutine of follow uses it.
type peerWatch struct {
	*peers
	leases []coordinationv1.Lease
	// shown is the last report without its renewal times, or nil before the first.
	shown  []electionStatus
	outage bool
	// unavailable is the verb that last failed or was slow.
	unavailable string
}

// follow prints leases and then their changes, until ctx ends. It retries through outages, but
// returns on a 401 or 403.
func (c *peers) follow(ctx context.Context, cfg *rest.Config, namespace string, leases []coordinationv1.Lease) error {
	w := &peerWatch{peers: c, leases: leases}
	if err := w.show(); err != nil {
		return err
	}
	client, err := leaseclient.NewClient(cfg, namespace, cmp.Or(cfg.Timeout, listInterval))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	updates := make(chan func() error)
	post := func(update func() error) {
		select {
		case updates <- update:
		case <-ctx.Done():
		}
	}
	pause := backoff.Exponential{Initial: watchPause, Max: watchPause}
	listAgain := client.Follow(ctx, leaseclient.Follower{
		Selector: c.options, Retry: pause, Refused: func(string) backoff.Exponential { return pause },
		OnList: func(_ time.Time, leases []coordinationv1.Lease) { post(func() error { return w.listed(leases) }) },
		OnChange: func(changed *coordinationv1.Lease, deleted bool) {
			post(func() error { return w.changed(changed, deleted) })
		},
		OnError:       func(err error) { post(func() error { return w.failed(err) }) },
		OnUnavailable: func(verb string) { post(func() error { w.unavailable = verb; return nil }) },
	})

	for expiry, relist := time.Tick(watchPause), time.Tick(listInterval); ; {
		select {
		case update := <-updates:
			if err := update(); err != nil {
				return err
			}
		case <-expiry:
			// If a Lease seems to have expired, the cause may only be a watch that has stopped delivering.
			if !w.outage && w.hasChanged(w.reportOn(w.leases)) {
				listAgain()
			}
		case <-relist:
			listAgain()
		case <-ctx.Done():
			return nil
		}
	}
}

func (w *peerWatch) listed(leases []coordinationv1.Lease) error {
	if w.outage {
		w.note("Back in contact with the server.")
	}
	w.leases, w.outage = leases, false
	return w.show()
}

func (w *peerWatch) changed(changed *coordinationv1.Lease, deleted bool) error {
	w.leases = slices.DeleteFunc(w.leases, func(old coordinationv1.Lease) bool { return old.UID == changed.UID })
	if !deleted {
		w.leases = append(w.leases, *changed)
	}
	return w.show()
}

func (w *peerWatch) failed(err error) error {
	if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		return w.explain(err)
	}
	if err != nil && !w.outage && w.unavailable == "list" { // with lists alone the report stays true
		w.note("Lost contact with the server, and trying again: %v", err)
		w.outage = true
	}
	return nil
}

func (w *peerWatch) hasChanged(r electionsReport) bool {
	return !reflect.DeepEqual(withoutRenewals(r), w.shown)
}

func (w *peerWatch) show() error {
	report := w.reportOn(w.leases)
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
