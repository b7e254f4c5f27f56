package naive

import (
	"context"
	"time"

	"github.com/cespare/xxhash/v2"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/timers"
)

// DailySlot is the first slot of a parent's daily backup. It comes soon, so that a test sees it and no other.
func DailySlot(parent *testapi.Widget) time.Time {
	const soonest, choices = 5 * time.Second, 120
	return parent.CreationTimestamp.Add(soonest + time.Duration(xxhash.Sum64String(string(parent.UID))%choices)*time.Second).UTC()
}

// addDaily adds a cron timer that records nothing, and whose runs last long enough to be cut short.
func addDaily(mgr manager.Manager, opts Options) error {
	daily, err := timers.New(mgr, &testapi.Widget{}, func(ctx context.Context, parent *testapi.Widget) error {
		if backoff.Sleep(ctx, 200*time.Millisecond) {
			opts.report(ctx, Event{Kind: BackedUp, Parent: parent.UID, Slot: timers.RunFrom(ctx).Scheduled})
			return nil
		}
		return ctx.Err()
	}, timers.Options[*testapi.Widget]{
		Name: "daily",
		ScheduleFor: func(parent *testapi.Widget) (timers.Schedule, error) {
			return timers.CronWithSeconds(DailySlot(parent).Format("5 4 15")+" * * *", time.UTC)
		},
	})
	if err != nil {
		return err
	}
	return mgr.Add(daily)
}
