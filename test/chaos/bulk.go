package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/test/naive"
)

// parentsPerBulkNamespace is small because each reconcile lists the children of its namespace.
const parentsPerBulkNamespace = 100

// bulkActions each hit many objects at once.
func bulkActions() []action {
	return []action{
		{"backend outage", (*world).stopBackend},
		{"bulk replacement", (*world).replaceBulkParents},
	}
}

func bulkNamespace(i int) string { return fmt.Sprint("bulk-", i) }

func bulkNamespaces(population int) []string {
	var names []string
	for i := 0; i*parentsPerBulkNamespace < population; i++ {
		names = append(names, bulkNamespace(i))
	}
	return names
}

func (w *world) populateBulk(ctx context.Context) error {
	var filling errgroup.Group
	filling.SetLimit(4)
	for i, name := range bulkNamespaces(w.population) {
		filling.Go(func() error {
			if err := w.Client.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}); err != nil {
				return err
			}
			return w.fillBulkNamespace(ctx, i)
		})
	}
	return filling.Wait()
}

// fillBulkNamespace creates one namespace's share of the population, also across a crash of the server.
func (w *world) fillBulkNamespace(ctx context.Context, i int) error {
	for range min(parentsPerBulkNamespace, w.population-i*parentsPerBulkNamespace) {
		parent := &testapi.Widget{ObjectMeta: metav1.ObjectMeta{
			Namespace: bulkNamespace(i), Name: fmt.Sprint("bulk-", w.created.Add(1)), Labels: map[string]string{naive.BulkLabel: "yes"},
		}}
		if err := w.persist(ctx, func() error { return client.IgnoreAlreadyExists(w.parents.Create(ctx, parent)) }); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) deleteParents(ctx context.Context, namespace string) error {
	return w.persist(ctx, func() error { return w.parents.DeleteAllOf(ctx, &testapi.Widget{}, client.InNamespace(namespace)) })
}

// replaceBulkParents gives the faults a backlog of deletions, creates and first runs to interrupt.
func (w *world) replaceBulkParents(ctx context.Context, s step) (bool, error) {
	i := int(s.dice[0]) % len(bulkNamespaces(w.population))
	if err := w.deleteParents(ctx, bulkNamespace(i)); err != nil {
		return false, err
	}
	return true, w.fillBulkNamespace(ctx, i)
}

// outageFile exists while the naive operator's backend is down.
func outageFile(r *rig.Rig) string { return filepath.Join(r.Dir, "backend-outage") }

// withoutBackend makes every run of the naive operator's probe fail until during returns.
func (w *world) withoutBackend(during func()) error {
	w.backendOutage.Lock()
	defer w.backendOutage.Unlock()
	if err := os.WriteFile(outageFile(w.Rig), nil, 0o600); err != nil {
		return err
	}
	during()
	return os.Remove(outageFile(w.Rig))
}

// stopBackend took effect if some status shows it.
func (w *world) stopBackend(ctx context.Context, s step) (shown bool, err error) {
	err = w.withoutBackend(func() {
		backoff.Sleep(ctx, leaseDuration+s.lasts)
		w.serverOutage.RLock()
		defer w.serverOutage.RUnlock()
		failing, _, _ := w.countFailing(ctx) // an error counts none
		shown = failing > 0
	})
	return shown, err
}
