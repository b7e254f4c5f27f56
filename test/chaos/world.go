package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/peering"
)

// world is everything that a step can act on.
type world struct {
	*rig.Rig
	reference, naive *fleet
	// parents is an administrator's client for the naive operator's kinds.
	parents client.Client
	journal *journal
	// population is the number of bulk parents.
	population int

	// A fault that a restart of the server would undo holds serverOutage for reading.
	serverOutage                sync.RWMutex
	issuerOutage, backendOutage sync.Mutex
	created                     atomic.Int64 // for names that are never used twice
}

func newWorld(ctx context.Context, r *rig.Rig, opts options) (*world, error) {
	parents, err := client.New(r.Cluster.Config(), client.Options{Scheme: testapi.Scheme()})
	if err != nil {
		return nil, err
	}
	naive, err := naiveDeployment(ctx, r, opts)
	if err != nil {
		return nil, err
	}
	reference := referenceDeployment(opts)
	if opts.sharding != "" {
		reference, naive = opts.sharding.apply(reference, naive, opts.population)
	}
	journal, err := newJournal(r.Dir)
	if err != nil {
		return nil, err
	}
	return &world{
		Rig: r, journal: journal, parents: parents, population: opts.population,
		reference: startFleet(r, journal, reference), naive: startFleet(r, journal, naive),
	}, nil
}

func (w *world) fleets() []*fleet { return []*fleet{w.reference, w.naive} }

func (w *world) close() {
	w.reference.stop()
	w.naive.stop()
	w.journal.close()
}

// inject starts each step at its time, and returns when all are over.
func (w *world) inject(ctx context.Context, steps []step) {
	var running sync.WaitGroup
	defer running.Wait()
	start, reported := time.Now(), time.Duration(0)
	for i, s := range steps {
		if !backoff.Sleep(ctx, time.Until(start.Add(s.at))) {
			return
		}
		if s.at-reported >= time.Minute {
			reported = s.at.Truncate(time.Minute)
			fmt.Printf("  %s: %d of %d steps\n", reported, i, len(steps))
		}
		running.Go(func() { w.perform(s.name, func() (bool, error) { return s.do(w, ctx, s) }) })
	}
}

func (w *world) perform(name string, do func() (bool, error)) {
	w.journal.note("begin %s", name)
	happened, err := do()
	w.journal.count(name, happened && err == nil)
	w.journal.note("end %s: took effect %t, error %v", name, happened, err)
}

// heal undoes what a step could not, because the API server was down at its end.
func (w *world) heal(ctx context.Context) error {
	if err := w.Cluster.StartAPIServer(); err != nil {
		return err
	}
	for _, f := range w.fleets() {
		if err := peering.Resume(ctx, w.Cluster.Config(), f.lock); err != nil && !errors.Is(err, peering.ErrNotFrozen) {
			return err
		}
	}
	var secrets corev1.SecretList
	if err := w.Client.List(ctx, &secrets); err != nil {
		return err
	}
	for _, secret := range secrets.Items {
		if len(secret.Finalizers) > 0 {
			if err := w.Release(ctx, &secret); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}
