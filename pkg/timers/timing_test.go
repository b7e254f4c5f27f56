package timers

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func drawTiming(t *rapid.T) (_ timing, spread time.Duration) {
	schedule := Every(time.Duration(rapid.IntRange(1, 100_000).Draw(t, "seconds")) * time.Second)
	if spec := rapid.SampledFrom([]string{"", "* * * * *", "*/7 3 * * *", "@daily", "@every 90s"}).Draw(t, "cron"); spec != "" {
		var err error
		if schedule, err = Cron(spec, nil); err != nil {
			t.Fatal(err)
		}
	}
	spread = rapid.SampledFrom([]time.Duration{0, time.Second, time.Hour}).Draw(t, "spread")
	return timing{schedule: schedule, phase: rapid.Uint32().Draw(t, "phase")}, spread
}

func drawTime(t *rapid.T) time.Time {
	return time.Unix(0, rapid.Int64Range(1e18, 2e18).Draw(t, "time"))
}

func mustUpcoming(t *rapid.T, timing timing, start time.Time, spread time.Duration) time.Time {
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
		timing.history, timing.anchor = historyRan, first
		for range rapid.IntRange(0, 5*walkLimit).Draw(t, "missed") {
			timing.anchor = mustUpcoming(t, timing, first, spread)
		}
		gap := mustUpcoming(t, timing, first, spread).Sub(timing.anchor)
		now := timing.anchor.Add(time.Duration(rapid.Int64Range(0, int64(gap)-1).Draw(t, "late")))

		if got := timing.latest(first, now, spread); !got.Equal(timing.anchor) {
			t.Fatalf("got %s, want %s", got, timing.anchor)
		}
	})
}

func TestASlotRecordedInWholeSecondsDoesNotRunAgain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		timing, spread := drawTiming(t)
		slot := mustUpcoming(t, timing, drawTime(t), spread)
		timing.history, timing.anchor = historyRan, slot
		want := mustUpcoming(t, timing, slot, spread)
		timing.history, timing.anchor = historyRecorded, slot.Truncate(time.Second)

		if got := mustUpcoming(t, timing, slot, spread); !got.After(slot) || want.Sub(got).Abs() >= time.Second {
			t.Fatalf("after %s: got %s, want %s", slot, got, want)
		}
	})
}
