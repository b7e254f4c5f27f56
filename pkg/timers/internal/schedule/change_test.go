package schedule

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func drawPrecision(t *rapid.T) time.Duration {
	return rapid.SampledFrom([]time.Duration{time.Microsecond, time.Second}).Draw(t, "precision")
}

func TestARecordOfTheSameScheduleLosesNoSlot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		timing, spread := drawTiming(t)
		slot := mustUpcoming(t, timing, drawTime(t), spread)
		want := mustUpcoming(t, timing.WithRun(slot), slot, spread)
		restart := slot.Add(time.Duration(rapid.Int64Range(0, 3*int64(want.Sub(slot))).Draw(t, "outage")))
		lastRun := slot.Truncate(drawPrecision(t))

		if got := mustUpcoming(t, timing.WithLastRun(lastRun, restart), restart, spread); want.Sub(got).Abs() >= time.Second {
			t.Fatalf("after %s: got %s, want %s", slot, got, want)
		}
	})
}

func TestAnotherSpreadRunsNextInTheFollowingDay(t *testing.T) {
	const day = 24 * time.Hour
	daily, _ := ParseCron("@daily", time.UTC)
	rapid.Check(t, func(t *rapid.T) {
		schedule := rapid.SampledFrom([]Schedule{daily, Interval{Period: day}}).Draw(t, "schedule")
		spreads := rapid.SampledFrom([]time.Duration{time.Second, time.Hour, day / 2})
		before, after := spreads.Draw(t, "old spread"), spreads.Draw(t, "new spread")
		timing := Timing{Schedule: schedule, Phase: rapid.Uint32().Draw(t, "phase")}
		slot := mustUpcoming(t, timing, drawTime(t), before)
		stopped := slot.Add(time.Duration(rapid.Int64Range(0, int64(day)-1).Draw(t, "stop")))
		timing = timing.ResumedFrom(timing.Respread(stopped, before, after), time.Time{}, after)

		if got := mustUpcoming(t, timing, stopped, after); !got.Truncate(day).Equal(slot.Truncate(day).Add(day)) {
			t.Fatalf("after %s: got %s", slot, got)
		}
	})
}

func TestSettlingMovesNoSlotAndANewScheduleHasNoneInThePast(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		timing, spread := drawTiming(t)
		ran := mustUpcoming(t, timing, drawTime(t), spread)
		timing = timing.WithRun(ran)
		planned := mustUpcoming(t, timing, ran, spread)
		now := ran.Add(time.Duration(rapid.Int64Range(0, int64(planned.Sub(ran))-1).Draw(t, "wait")))
		timing = timing.SettledAt(now)
		if got := mustUpcoming(t, timing.WithSchedule(timing.Schedule), ran, spread); !got.Equal(planned) {
			t.Fatalf("%s moved to %s", planned, got)
		}

		other, _ := drawTiming(t)
		timing = timing.WithSchedule(other.Schedule)
		if got := mustUpcoming(t, timing, ran, spread); timing.hasFixedSlots(spread) && !got.After(now) {
			t.Fatalf("edited at %s, got %s", now, got)
		}
	})
}

func TestAnOffsetIsBelowTheSpread(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		spread := time.Duration(rapid.Int64Min(1).Draw(t, "spread"))
		if offset := (Timing{Phase: rapid.Uint32().Draw(t, "phase")}).offset(spread); offset < 0 || offset >= spread {
			t.Fatalf("got %v", offset)
		}
	})
}
