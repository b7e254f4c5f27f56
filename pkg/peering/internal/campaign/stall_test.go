package campaign

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/lease"
	"github.com/tenure-operator/tenure/pkg/peering/internal/gate"
)

// unlistableView never catches up. Only the methods that a wait calls for it are there.
type unlistableView struct{ catchup.View }

func (unlistableView) Scope() catchup.Scope { return catchup.Scope{} }
func (unlistableView) Version() string      { return "1" }
func (unlistableView) Stopped() bool        { return false }
func (unlistableView) Relist()              {}
func (unlistableView) Relisted() bool       { return false }
func (unlistableView) Listing() bool        { return false }
func (unlistableView) Isolate() bool        { return false }

func (unlistableView) List(context.Context, metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	return nil, errors.New("down")
}

type deaf struct{ Observer }

func (deaf) Listed(error) {}

// A process that wakes from a suspension finds at once that it has lost the lock, which ends the
// wait, and that its patience is over. Nothing would then make it ready again.
func TestAWaitThatWasCalledOffDoesNotLeaveThePeerStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		tracker := catchup.Install(&manager.Options{})
		tracker.Adopt(func() []catchup.View { return []catchup.View{unlistableView{}} })
		l := NewLoop(Config{Store: &lease.Store{Timing: election.Timing{}.WithDefaults()}, Work: gate.New(gate.Config{Tracker: tracker}), Observer: deaf{}})
		s := l.waitForCache(t.Context(), nil, nil)
		time.Sleep(firstPatience + time.Second)
		g.Expect(s.stalled()).To(BeTrue())

		s.cancel()
		synctest.Wait()
		g.Expect(s.stalled()).To(BeFalse())
	})
}
