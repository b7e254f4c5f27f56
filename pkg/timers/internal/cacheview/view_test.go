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

	"github.com/tenure-operator/tenure/internal/seam"
)

// standby is a manager that is never elected, and its cache, which selects only the namespace "ours".
type standby struct {
	cache.Cache
	exempts bool
	syncs   int
	holds   []string
}

func (s *standby) GetCache() cache.Cache                { return s }
func (s *standby) Elected() <-chan struct{}             { return nil }
func (s *standby) Selected(namespace string) bool       { return namespace == "ours" }
func (s *standby) Exempts(schema.GroupVersionKind) bool { return s.exempts }

func (s *standby) Departure(namespace string) seam.Departure {
	if s.Selected(namespace) {
		return seam.NotDeparted
	}
	return seam.Deselected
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

func TestOnlyAManagerThatChecksItsCacheWarmsItUp(t *testing.T) {
	g := NewWithT(t)
	s := &standby{}
	g.Expect(s.view().Warmup(t.Context())).To(Succeed())
	g.Expect(s.syncs).To(BeZero())

	checking := seam.WithWarmer(t.Context(), func(ctx context.Context, from cache.Cache, kind client.Object) error {
		g.Expect(kind).To(Equal(&corev1.Pod{}))
		_, err := from.GetInformer(ctx, kind)
		return err
	})
	g.Expect(s.view().Warmup(checking)).To(Succeed())
	g.Expect(s.syncs).To(Equal(1))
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
