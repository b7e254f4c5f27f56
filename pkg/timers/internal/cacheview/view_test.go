package cacheview

import (
	"context"
	"testing"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"

	"github.com/tenure-operator/tenure/internal/seam"
)

// standby is a manager that is never elected, and its cache, which selects only the namespace "ours".
type standby struct {
	cache.Cache
	warmup  *bool
	exempts bool
	syncs   int
	holds   []string
}

func (s *standby) GetCache() cache.Cache                { return s }
func (s *standby) Elected() <-chan struct{}             { return nil }
func (s *standby) Selected(namespace string) bool       { return namespace == "ours" }
func (s *standby) Exempts(schema.GroupVersionKind) bool { return s.exempts }

func (s *standby) GetControllerOptions() config.Controller {
	return config.Controller{EnableWarmup: s.warmup}
}

func (s *standby) GetInformer(context.Context, client.Object, ...cache.InformerGetOption) (cache.Informer, error) {
	s.syncs++
	return nil, nil
}

func (s *standby) AddHold(_ client.Object, finalizer string) error {
	s.holds = append(s.holds, finalizer)
	return nil
}

func (s *standby) view() *View[*corev1.Pod] {
	return New(s, &corev1.Pod{}, corev1.SchemeGroupVersion.WithKind("Pod"), logr.Discard(), func() {})
}

func TestOnlyACacheThatSyncedOnAStandbyMayBeStale(t *testing.T) {
	g := NewWithT(t)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		warmup *bool
		syncs  int
	}{{nil, 0}, {new(false), 0}, {new(true), 1}} {
		s := &standby{warmup: c.warmup}
		v := s.view()
		g.Expect(v.Warmup(ended)).To(Succeed())
		g.Expect(s.syncs).To(Equal(c.syncs))
		g.Expect(v.MayBeStale(t.Context(), false)).To(Equal(c.syncs > 0))
		g.Expect(v.MayBeStale(t.Context(), true)).To(BeTrue())

		v.AwaitElection(ended)
		g.Expect(v.MayBeStale(t.Context(), false)).To(BeTrue())
	}
}

func TestAnExemptKindIgnoresTheSelectionOfNamespaces(t *testing.T) {
	g := NewWithT(t)
	s := &standby{}
	scoped := s.view()
	s.exempts = true
	exempt := s.view()
	g.Expect(scoped.Departure("ours")).To(Equal(seam.NotDeparted))
	g.Expect(scoped.Departure("theirs")).To(Equal(seam.Deselected))
	g.Expect(exempt.Departure("theirs")).To(Equal(seam.NotDeparted))
	g.Expect(scoped.AddHold("example.com/scoped")).To(Succeed())
	g.Expect(exempt.AddHold("example.com/exempt")).To(Succeed())
	g.Expect(s.holds).To(HaveExactElements("example.com/scoped"))
}
