package schedule

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	. "github.com/onsi/gomega"
	"pgregory.net/rapid"
)

func TestSpans(t *testing.T) {
	berlin := must(time.LoadLocation("Europe/Berlin"))
	allow := func(start string, length time.Duration) Window {
		return must(ParseWindow(start, length, berlin, false))
	}
	deny := func(start string, length time.Duration) Window { return must(ParseWindow(start, length, berlin, true)) }
	for name, c := range map[string]struct {
		windows           []Window
		at, opens, closes string
	}{
		"the start is inside":     {[]Window{allow("0 2 * * *", time.Hour)}, "01-05 02:00 CET", "01-05 02:00 CET", "01-05 03:00 CET"},
		"the end is outside":      {[]Window{allow("0 2 * * *", time.Hour)}, "01-05 03:00 CET", "01-06 02:00 CET", "01-06 03:00 CET"},
		"windows that touch join": {[]Window{allow("0 0 * * SAT,SUN", 24*time.Hour)}, "01-02 12:00 CET", "01-03 00:00 CET", "01-05 00:00 CET"},
		"only a deny window":      {[]Window{deny("0 9 * * 1-5", 8*time.Hour)}, "01-02 12:00 CET", "01-02 17:00 CET", "01-05 09:00 CET"},
		"deny wins":               {[]Window{allow("0 0 2 * * *", 4*time.Hour), deny("0 1,5 * * *", 2*time.Hour)}, "01-05 00:00 CET", "01-05 03:00 CET", "01-05 05:00 CET"},
		"a skipped start":         {[]Window{allow("30 2 * * *", time.Hour)}, "03-29 00:00 CET", "03-29 03:30 CEST", "03-29 04:30 CEST"},
		"a length is real time":   {[]Window{allow("0 1 * * *", 4*time.Hour)}, "10-25 00:00 CEST", "10-25 01:00 CEST", "10-25 04:00 CET"},
	} {
		const layout = "2006-01-02 15:04 MST"
		span := NewWindows(c.windows).At(must(time.ParseInLocation(layout, "2026-"+c.at, berlin)))
		NewWithT(t).Expect([]string{span.Opens.Format(layout), span.Closes.Format(layout)}).To(Equal([]string{"2026-" + c.opens, "2026-" + c.closes}), name)
	}
}

func TestWindowsWithoutEndGiveAnAnswer(t *testing.T) {
	g, now := NewWithT(t), time.Unix(1.8e9, 0)
	open := NewWindows([]Window{must(ParseWindow("* * * * *", time.Hour, time.UTC, false))}).At(now)
	g.Expect(open).To(And(HaveField("Opens", now), HaveField("Closes", BeTemporally(">", now.AddDate(0, 1, 0)))))
	closed := NewWindows([]Window{must(ParseWindow("* * * * *", time.Hour, time.UTC, true))}).At(now)
	g.Expect(closed).To(And(HaveField("Opens", BeTemporally(">", now.AddDate(0, 1, 0))), HaveField("Closes", closed.Opens)))
}

// The model marks each minute that a window covers, in the days around a change of the clocks.
func TestAgreesWithEveryMinuteAcrossClockChanges(t *testing.T) {
	var usual []*time.Location
	for _, name := range []string{"Europe/Berlin", "America/Santiago", "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"} {
		usual = append(usual, must(time.LoadLocation(name)))
	}
	changing := slices.DeleteFunc(allZones(t), func(zone *time.Location) bool { return len(changesOfClocks(zone)) == 0 })
	rapid.Check(t, func(t *rapid.T) {
		zone := rapid.OneOf(rapid.SampledFrom(usual[:4]), rapid.SampledFrom(changing)).Draw(t, "zone")
		zones := append([]*time.Location{zone, zone}, usual...)
		const minutes = 4 * 24 * 60
		_, change := time.Unix(rapid.Int64Range(1.5e9, 2e9).Draw(t, "unix"), 0).In(zone).ZoneBounds()
		if change.IsZero() { // the zone has given changes up by then
			change = changesOfClocks(zone)[0]
		}
		from := change.Add(-48 * time.Hour)
		var windows []Window
		var allowed, denied [minutes]bool
		anyAllow := false
		for range rapid.IntRange(1, 4).Draw(t, "windows") {
			start := fmt.Sprint(rapid.SampledFrom([]string{"0", "30", "*/20"}).Draw(t, "minute"), " ",
				rapid.SampledFrom([]string{"*", "0", "1", "2", "3", "1-3", "23", "*/6"}).Draw(t, "hour"), " * * *")
			length := time.Duration(rapid.SampledFrom([]int{1, 10, 30, 60, 150, 1380, 1440}).Draw(t, "length")) * time.Minute
			w := must(ParseWindow(start, length, rapid.SampledFrom(zones).Draw(t, "zone"), rapid.Bool().Draw(t, "deny")))
			windows, anyAllow = append(windows, w), anyAllow || !w.deny
		}
		for _, w := range windows {
			kin := group(slices.DeleteFunc(slices.Clone(windows), func(other Window) bool { return other.deny != w.deny }))
			for at := w.starts.Next(from.Add(-25 * time.Hour)); at.Sub(from) < minutes*time.Minute; at = w.starts.Next(at) {
				end := at.Add(w.length)
				_, offsetBefore := at.Zone()
				_, offsetAfter := end.Zone()
				if next := kin.nextStart(end.Add(-1)); next.Sub(end) <= time.Duration(offsetBefore-offsetAfter)*time.Second {
					end = next // they touch on the wall clock
				}
				for i := max(at.Sub(from)/time.Minute, 0); i < min(end.Sub(from)/time.Minute, minutes); i++ {
					allowed[i], denied[i] = allowed[i] || !w.deny, denied[i] || w.deny
				}
			}
		}
		first := func(i int, open bool) int {
			for i < minutes && (!denied[i] && (allowed[i] || !anyAllow)) != open {
				i++
			}
			return i
		}

		set := NewWindows(windows)
		index := func(at time.Time) int { return min(int(at.Sub(from)/time.Minute), minutes) }
		for _, i := range rapid.SliceOfN(rapid.IntRange(minutes/2-1500, minutes/2+300), 4, 4).Draw(t, "times") {
			span, opens := set.At(from.Add(time.Duration(i)*time.Minute+time.Millisecond)), first(i, true)
			if index(span.Opens) != opens || index(span.Closes) != first(opens, false) {
				t.Fatalf("at minute %d the span is from %d to %d, want %d to %d", i, index(span.Opens), index(span.Closes), opens, first(opens, false))
			}
		}
	})
}

// changesOfClocks returns when a zone's offset changes in 2026.
func changesOfClocks(zone *time.Location) (changes []time.Time) {
	for at := time.Date(2026, 1, 1, 0, 0, 0, 0, zone); ; {
		_, at = at.ZoneBounds()
		if at.IsZero() || at.Year() > 2026 {
			return changes
		}
		changes = append(changes, at)
	}
}

func TestWindowsThatTouchOnTheWallClockLeaveNoHoleInAnyZone(t *testing.T) {
	var changes []time.Time
	for _, zone := range allZones(t) {
		changes = append(changes, changesOfClocks(zone)...)
	}
	rapid.Check(t, func(t *rapid.T) {
		// Periods of one length cover the day, but for one that is far from any change of the clocks.
		hours := rapid.SampledFrom([]int{1, 2, 4}).Draw(t, "hours")
		deny, separately := rapid.Bool().Draw(t, "deny"), rapid.Bool().Draw(t, "separately")
		var starts []string
		for hour := 0; hour < 24; hour += hours {
			if hour != 12 {
				starts = append(starts, strconv.Itoa(hour))
			}
		}
		if !separately {
			starts = []string{strings.Join(starts, ",")}
		}
		change := rapid.SampledFrom(changes).Draw(t, "change")
		var windows []Window
		for _, start := range starts {
			window, err := ParseWindow("0 "+start+" * * *", time.Duration(hours)*time.Hour, change.Location(), deny)
			if err != nil {
				t.Fatal(err)
			}
			windows = append(windows, window)
		}

		set := NewWindows(windows)
		for at := change.Add(-5 * time.Hour); at.Before(change.Add(7 * time.Hour)); at = at.Add(10 * time.Minute) {
			if at.Hour() >= 12 && at.Hour() < 16 {
				continue
			}
			if open := set.At(at).Opens.Equal(at); open == deny {
				t.Fatalf("at %s in %s, open is %t", at, change.Location(), open)
			}
		}
	})
}

func TestADenyWindowHoldsBothTimesThatItsHourOccurs(t *testing.T) {
	london, _ := time.LoadLocation("Europe/London")
	repeated := time.Date(2026, 10, 25, 1, 0, 0, 0, time.UTC)
	for start, opens := range map[string]time.Time{
		"0 0-15,17-23 * * *": repeated.Add(15 * time.Hour),
		"0 1 * * *":          repeated.Add(time.Hour),
	} {
		window, _ := ParseWindow(start, time.Hour, london, true)
		if got := NewWindows([]Window{window}).At(repeated.Add(-time.Minute)).Opens; !got.Equal(opens) {
			t.Errorf("%q: opens at %s, want %s", start, got, opens)
		}
	}
}
