package runcontext

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

var (
	errFirst, errTimeout = errors.New("first"), errors.New("timeout")
	object               = &metav1.ObjectMeta{Namespace: "ns", Name: "a"}
)

func begin(f *Factory) *Context[*metav1.ObjectMeta] {
	c := &Context[*metav1.ObjectMeta]{}
	c.Begin(f, object, "run", f.opts.Clock.Now().Elapsed)
	return c
}

func TestTheFirstCauseStaysEvenIfNobodyHasLookedYet(t *testing.T) {
	parent, cancel := context.WithCancel(t.Context())
	c := begin(NewFactory(parent, Options{Clock: duequeue.NewClock(nil)}))
	c.Cancel(errFirst)
	cancel()
	c.End()
	NewWithT(t).Expect(context.Cause(c)).To(Equal(errFirst))
}

func TestRunsThatStartTogetherShareATimerAndEndOnTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		clock := duequeue.NewClock(nil)
		f := NewFactory(t.Context(), Options{Clock: clock, Timeout: time.Minute, TimeoutCause: errTimeout})
		quick, slow := begin(f), begin(f)
		g.Expect(slow.timeout).To(BeIdenticalTo(quick.timeout))
		time.Sleep(time.Second)
		later := begin(f)
		quick.End()
		g.Expect(slow.Err()).To(Succeed())

		<-slow.Done()
		g.Expect(context.Cause(slow)).To(Equal(errTimeout))
		g.Expect(slow.TimedOut(clock.Now().Elapsed)).To(BeTrue())
		g.Expect(later.TimedOut(clock.Now().Elapsed)).To(BeFalse())
		g.Expect(later.Err()).To(Succeed())
	})
}

func TestADerivedContextHasTheRunAndItsLogger(t *testing.T) {
	g := NewWithT(t)
	var line string
	log := funcr.New(func(_, args string) { line = args }, funcr.Options{})
	ctx := context.WithoutCancel(begin(NewFactory(t.Context(), Options{Log: log, Kind: "Pod", Clock: duequeue.NewClock(nil)})))
	run, _ := RunFrom[string](ctx)
	g.Expect(run).To(Equal("run"))
	logr.FromContextOrDiscard(ctx).Info("Hello", "key", 1)
	g.Expect(line).To(HaveSuffix(`"Pod"={"name"="a" "namespace"="ns"} "namespace"="ns" "name"="a" "key"=1`))
}
