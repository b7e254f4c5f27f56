package nscache

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/redeliver"
)

// fixture is a Cache of Pods whose stores the test fills by hand, as any Source could.
type fixture struct {
	*WithT
	cache  *Cache
	holds  HoldRegistry
	pods   *Informer
	stores map[string]listwatch.Sink
	heard  []string
}

// idleSource has only the methods that a cache without a tracker calls.
type idleSource struct{ Source }

func (idleSource) Start(context.Context) {}
func (idleSource) Stop(bool)             {}
func (idleSource) CheckList() error      { return nil }

func (*fixture) WhyNotWatched(_, _ string) error         { return ErrNotSelected }
func (*fixture) WhyUnknown() error                       { return nil }
func (*fixture) WhyIncomplete() (<-chan struct{}, error) { return nil, nil }
func (*fixture) OnHealthChanged()                        {}
func (*fixture) OnObjectsChanged(bool)                   {}
func (*fixture) OnDiscarding()                           {}

func newFixture(t *testing.T) *fixture {
	f := &fixture{WithT: NewWithT(t), stores: map[string]listwatch.Sink{}}
	f.cache = New(Config{Selection: f, Holds: &f.holds, Redelivery: &redeliver.Tracker{}, Group: listwatch.NewGroup(time.Minute), OnWatchError: func() {}})
	var err error
	f.pods, err = f.cache.AddInformer(Kind{
		Key: Key{GVK: corev1.SchemeGroupVersion.WithKind("Pod")},
		NewSource: func(namespace string, store listwatch.Sink) Source {
			f.stores[namespace] = store
			return idleSource{}
		},
	})
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(f.pods.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { f.heard = append(f.heard, "add "+obj.(client.Object).GetName()) },
		DeleteFunc: func(any) { f.heard = append(f.heard, "delete") },
	})).Error().NotTo(HaveOccurred())
	f.cache.MarkKnown()
	return f
}

func (f *fixture) open(name string, pods ...client.Object) *Namespace {
	ns := f.cache.Open(context.Background(), name, seam.NotDeparted, Awake, f)
	f.Expect(f.stores[name].Replace(pods, false)).To(Succeed())
	return ns
}

func (f *fixture) list(completeness Completeness, opts ...client.ListOption) (names []string, err error) {
	var pods corev1.PodList
	err = f.pods.List(context.Background(), &pods, new(client.ListOptions).ApplyOptions(opts), completeness)
	for _, pod := range pods.Items {
		names = append(names, pod.Name)
	}
	return names, err
}

func pod(namespace, name, node string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: corev1.PodSpec{NodeName: node}}
}

func TestADrainTakesNoNewWorkAndClosingDeletesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.holds.Add(f.pods.GVK(), "example.com/cleanup")
		ns := f.open("a", pod("a", "old", ""))
		ns.SetDeparture(seam.Deselected)
		f.Expect(f.stores["a"].Put(pod("a", "new", ""))).To(Succeed())
		f.Expect(f.list(FailIfIncomplete)).To(ConsistOf("old", "new"))

		ns.Close(seam.Deselected)
		synctest.Wait()
		f.Expect(f.heard).To(ConsistOf("add old"))
		f.Expect(f.list(FailIfIncomplete, client.InNamespace("a"))).Error().To(MatchError(ErrNotSelected))
	})
}

func TestAStoreThatFailsIsNeverTakenForAnEmptyOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, broken := newFixture(t), errors.New("broken")
		f.open("a", pod("a", "a", ""))
		ns := f.cache.Open(t.Context(), "b", seam.NotDeparted, Awake, f)
		f.stores["b"].Report(broken)
		f.Expect(ns.Health().Failure).To(MatchError(broken))
		f.Expect(f.list(FailIfIncomplete)).Error().To(And(MatchError(ErrIncomplete), MatchError(broken)))
		f.Expect(f.list(AllowPartial)).To(ConsistOf("a"))

		time.AfterFunc(time.Hour, func() { _ = f.stores["b"].Replace([]client.Object{pod("b", "b", "")}, false) })
		f.Expect(f.list(WaitUntilComplete)).To(ConsistOf("a", "b"))
	})
}

func TestAnIndexedListVisitsOnlyTheNamespacesThatMatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.Expect(f.pods.IndexField("node", func(obj client.Object) []string { return []string{obj.(*corev1.Pod).Spec.NodeName} })).To(Succeed())
		var namespaces []*Namespace
		for n := range 500 {
			name := fmt.Sprint("team-", n)
			namespaces = append(namespaces, f.open(name, pod(name, name, fmt.Sprint("node-", n/2))))
		}
		f.Expect(f.list(FailIfIncomplete, client.MatchingFields{"node": "node-3"})).To(ConsistOf("team-6", "team-7"))
		visited, _ := f.pods.storesFor([]term{{0, "node-3"}}, func(*namespaceStore) bool { return true })
		f.Expect(visited).To(HaveLen(2))
		f.Expect(f.pods.unsynced).To(BeEmpty())

		f.Expect(f.stores["team-6"].Put(pod("team-6", "team-6", "elsewhere"))).To(Succeed())
		for _, ns := range namespaces {
			ns.Close(seam.Deleted)
		}
		f.Expect(f.pods.byValue.stores).To(BeEmpty())
	})
}
