package timers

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

var errFirst = errors.New("first")

func beginRun(f *contextFactory) *runContext[object] {
	r := &run[object]{obj: with(metav1.ObjectMeta{Namespace: "ns", Name: "a"}), started: f.clock.Now().Elapsed, attempt: 7}
	r.ctx.begin(f, r)
	return &r.ctx
}

func TestTheFirstCauseStaysEvenIfNobodyHasLookedYet(t *testing.T) {
	parent, cancel := context.WithCancel(t.Context())
	c := beginRun(newContextFactory(parent, logr.Discard(), "", duequeue.NewClock(nil), 0))
	c.cancel(errFirst)
	cancel()
	c.end()
	NewWithT(t).Expect(context.Cause(c)).To(Equal(errFirst))
}

func TestRunsThatStartTogetherShareATimerAndEndOnTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		clock := duequeue.NewClock(nil)
		f := newContextFactory(t.Context(), logr.Discard(), "", clock, time.Minute)
		quick, slow := beginRun(f), beginRun(f)
		g.Expect(slow.timeout).To(BeIdenticalTo(quick.timeout))
		time.Sleep(time.Second)
		later := beginRun(f)
		quick.end()
		g.Expect(slow.Err()).To(Succeed())

		<-slow.Done()
		g.Expect(context.Cause(slow)).To(Equal(ErrTimeout))
		g.Expect(slow.timedOut(clock.Now().Elapsed)).To(BeTrue())
		g.Expect(later.timedOut(clock.Now().Elapsed)).To(BeFalse())
		g.Expect(later.Err()).To(Succeed())
	})
}

func TestADerivedContextHasTheRunAndItsLogger(t *testing.T) {
	g := NewWithT(t)
	var line string
	log := funcr.New(func(_, args string) { line = args }, funcr.Options{})
	ctx := context.WithoutCancel(beginRun(newContextFactory(t.Context(), log, "Pod", duequeue.NewClock(nil), 0)))
	g.Expect(RunFrom(ctx).Attempt).To(Equal(7))
	logr.FromContextOrDiscard(ctx).Info("Hello", "key", 1)
	g.Expect(line).To(HaveSuffix(`"Pod"={"name"="a" "namespace"="ns"} "namespace"="ns" "name"="a" "key"=1`))
}
