package naive

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/timers"
)

// Reachable is the condition in which the probe records whether the backend answered.
const Reachable = "Reachable"

const probeInterval = 2 * time.Second

// inUnison gives all objects the same slots, as a cron schedule does.
type inUnison struct{}

func (inUnison) Next(after time.Time) time.Time {
	return after.Truncate(probeInterval).Add(probeInterval)
}

// addProbe adds a timer whose runs all depend on one backend, and so all fail and recover at once.
func addProbe(mgr manager.Manager, backend func() error) error {
	probe, err := timers.New(mgr, &testapi.Widget{}, func(_ context.Context, parent *testapi.Widget) error {
		condition := metav1.Condition{Type: Reachable, Status: metav1.ConditionTrue, Reason: "Answered"}
		err := backend()
		if err != nil {
			condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, "Failed", err.Error()
		}
		meta.SetStatusCondition(&parent.Status.Conditions, condition)
		return err
	}, timers.Options[*testapi.Widget]{Name: "probe", Schedule: inUnison{}, When: isBulk, PatchStatus: true})
	if err != nil {
		return err
	}
	return mgr.Add(probe)
}
