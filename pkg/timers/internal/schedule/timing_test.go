package schedule

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func drawTiming(t *rapid.T) (_ Timing, spread time.Duration) {
	var schedule Schedule = Interval{Period: time.Duration(rapid.IntRange(1, 100_000).Draw(t, "seconds")) * time.Second}
	if spec := rapid.SampledFrom([]string{"", "* * * * *", "*/7 3 * * *", "@daily", "@every 90s"}).Draw(t, "cron"); spec != "" {
		var err error
		schedule, err = ParseCron(spec, time.UTC)
		if err != nil {
			t.Fatal(err)
		}
	}
	spread = rapid.SampledFrom([]time.Duration{0, time.Second, time.Hour}).Draw(t, "spread")
	return Timing{Schedule: schedule, Phase: rapid.Uint32().Draw(t, "phase")}, spread
}

func drawTime(t *rapid.T) time.Time {
	return time.Unix(0, rapid.Int64Range(1e18, 2e18).Draw(t, "time"))
}

func mustUpcoming(t *rapid.T, timing Timing, start time.Time, spread time.Duration) time.Time {
	slot, err := timing.upcoming(start, spread)
	if err != nil || slot.IsZero() {
		t.Fatalf("no slot: %v", err)
	}
	return slot
}

func TestMissedSlotsCollapseIntoTheLastOneThatIsDue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		timing, spread := drawTiming(t)
		first := mustUpcoming(t, timing, drawTime(t), spread)
		timing.History, timing.Anchor = Ran, first
		for range rapid.IntRange(0, 5*walkLimit).Draw(t, "missed") {
			timing.Anchor = mustUpcoming(t, timing, first, spread)
		}
		gap := mustUpcoming(t, timing, first, spread).Sub(timing.Anchor)
		now := timing.Anchor.Add(time.Duration(rapid.Int64Range(0, int64(gap)-1).Draw(t, "late")))

		if got := timing.Latest(first, now, spread); !got.Equal(timing.Anchor) {
			t.Fatalf("got %s, want %s", got, timing.Anchor)
		}
	})
}

func TestASlotRecordedInWholeSecondsDoesNotRunAgain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		timing, spread := drawTiming(t)
		slot := mustUpcoming(t, timing, drawTime(t), spread)
		timing.History, timing.Anchor = Ran, slot
		want := mustUpcoming(t, timing, slot, spread)
		timing.History, timing.Anchor = Recorded, slot.Truncate(time.Second)

		if got := mustUpcoming(t, timing, slot, spread); !got.After(slot) || want.Sub(got).Abs() >= time.Second {
			t.Fatalf("after %s: got %s, want %s", slot, got, want)
		}
	})
}
