package gate

import (
	"context"
	"reflect"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache/informertest"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure-operator/tenure/internal/unexported"
)

// These fail first when a version of controller-runtime has moved a field. Those of a manager are
// tested by the specs of a peer from New.

func TestAControllerHasTheFieldsThatAreUsed(t *testing.T) {
	g := NewWithT(t)
	c, err := controller.NewUnmanaged("fields", controller.Options{
		Reconciler: reconcileUntilTheTermEnds, SkipNameValidation: new(true), CacheSyncTimeout: time.Hour, EnableWarmup: new(false),
	})
	g.Expect(err).NotTo(HaveOccurred())
	from, kind := &informertest.FakeInformers{}, &corev1.Pod{}
	g.Expect(c.Watch(source.Kind(from, kind, &handler.TypedEnqueueRequestForObject[*corev1.Pod]{}))).To(Succeed())

	g.Expect(describe(c)).To(Equal("controller fields"))
	g.Expect(takesObjectKeys(c)).To(BeTrue())
	g.Expect(cacheSyncTimeoutOf(c)).To(Equal(time.Hour))
	enabled, _ := warmupSettingOf(c)
	g.Expect(enabled).To(HaveValue(BeFalse()))
	g.Expect(unexported.Pointer[context.Context](controllerField(c, "ctx"))).NotTo(BeNil())
	g.Expect(onNewQueue(c, func(queue reflect.Value) reflect.Value { return queue })).To(BeTrue())
	sources := waitingKindSources(c)
	g.Expect(sources).To(HaveLen(1))
	g.Expect(sources[0].cache).To(BeIdenticalTo(from))
	g.Expect(sources[0].kind).To(BeIdenticalTo(kind))
}

func TestAnEventHandlerHasTheFieldsThatAreUsed(t *testing.T) {
	g := NewWithT(t)
	queue, informer := newPlainQueue(), &trackedInformer{}
	defer queue.ShutDown()
	own := &source.Informer{Informer: informer, Handler: &handler.EnqueueRequestForObject{}, Predicates: []predicate.Predicate{predicate.GenerationChangedPredicate{}}}
	g.Expect(own.Start(t.Context(), queue)).To(Succeed())
	g.Expect(queueFedBy(informer.handler)).To(And(Not(BeZero()), Equal(idOf(reflect.ValueOf(queue)))))
	g.Expect(onlyEnqueues(informer.handler)).To(BeTrue())
}
