package schedule

import (
	"archive/zip"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	. "github.com/onsi/gomega"
	robfig "github.com/robfig/cron/v3"
	"pgregory.net/rapid"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func mustCron(text string, zone *time.Location) Schedule {
	return must(ParseCron(text, zone))
}

func TestSlots(t *testing.T) {
	for name, c := range map[string]struct {
		text, zone, from string
		want             []string
	}{
		"a skipped time moves forward": {"30 2 * * *", "Europe/Berlin", "2026-03-28T12:00:00+01:00",
			[]string{"2026-03-29T03:30:00+02:00", "2026-03-30T02:30:00+02:00"}},
		"a repeated time runs once": {"30 2 * * *", "Europe/Berlin", "2026-10-24T12:00:00+02:00",
			[]string{"2026-10-25T02:30:00+02:00", "2026-10-26T02:30:00+01:00"}},
		"a start within the repeat does not run it again": {"30 2 * * *", "Europe/Berlin", "2026-10-25T02:10:00+01:00",
			[]string{"2026-10-26T02:30:00+01:00"}},
		"moved and regular times keep their order": {"10,50 2,3 * * *", "Europe/Berlin", "2026-03-29T00:00:00+01:00",
			[]string{"2026-03-29T03:10:00+02:00", "2026-03-29T03:50:00+02:00", "2026-03-30T02:10:00+02:00"}},
		"every hour follows real time in autumn": {"30 * * * *", "Europe/Berlin", "2026-10-25T02:00:00+02:00",
			[]string{"2026-10-25T02:30:00+02:00", "2026-10-25T02:30:00+01:00", "2026-10-25T03:30:00+01:00"}},
		"every hour follows real time in spring": {"@hourly", "Europe/Berlin", "2026-03-29T00:30:00+01:00",
			[]string{"2026-03-29T01:00:00+01:00", "2026-03-29T03:00:00+02:00", "2026-03-29T04:00:00+02:00"}},
		"a skipped midnight stays on its date": {"@daily", "America/Santiago", "2026-09-05T12:00:00-04:00",
			[]string{"2026-09-06T01:00:00-03:00", "2026-09-07T00:00:00-03:00"}},
		"a change of half an hour": {"15 2 * * *", "Australia/Lord_Howe", "2026-10-03T12:00:00+10:30",
			[]string{"2026-10-04T02:45:00+11:00", "2026-10-05T02:15:00+11:00"}},
		"a skipped date does not double the next": {"0 9 * * *", "Pacific/Apia", "2011-12-29T12:00:00-10:00",
			[]string{"2011-12-31T09:00:00+14:00", "2012-01-01T09:00:00+14:00"}},
		"the end of a leap year beyond the zone's table": {"0 12 * * *", "Europe/Berlin", "2040-12-30T13:00:00+01:00",
			[]string{"2040-12-31T12:00:00+01:00", "2041-01-01T12:00:00+01:00"}},
		"29 February across a century": {"0 0 29 2 *", "Europe/Berlin", "2096-03-01T00:00:00Z",
			[]string{"2104-02-29T00:00:00+01:00"}},
		"two restricted day fields are alternatives": {"0 0 13 * fri", "UTC", "2026-01-08T00:00:00Z",
			[]string{"2026-01-09T00:00:00Z", "2026-01-13T00:00:00Z", "2026-01-16T00:00:00Z"}},
		"case and spacing are free": {" \t0  6 ? JAN-Mar\u00a0Mon\r\n", "UTC", "2026-03-29T00:00:00Z",
			[]string{"2026-03-30T06:00:00Z", "2027-01-04T06:00:00Z"}},
		"7 is Sunday": {"0 0 * * 7", "UTC", "2026-01-01T00:00:00Z", []string{"2026-01-04T00:00:00Z", "2026-01-11T00:00:00Z"}},
		"L is the last day": {"0 0 15,L * *", "Europe/Berlin", "2028-01-20T00:00:00Z",
			[]string{"2028-01-31T00:00:00+01:00", "2028-02-15T00:00:00+01:00", "2028-02-29T00:00:00+01:00"}},
		"a descriptor in capitals": {" @WEEKLY ", "UTC", "2026-01-01T00:00:00Z", []string{"2026-01-04T00:00:00Z"}},
	} {
		t.Run(name, func(t *testing.T) {
			schedule := mustCron(c.text, must(time.LoadLocation(c.zone)))
			at := must(time.Parse(time.RFC3339, c.from))
			var got []string
			for range c.want {
				at = schedule.Next(at)
				got = append(got, at.Format(time.RFC3339))
			}
			NewWithT(t).Expect(got).To(Equal(c.want))
		})
	}
}

func TestEveryIsAPeriod(t *testing.T) {
	NewWithT(t).Expect(ParseCron(" @Every  1H 30m", time.UTC)).To(Equal(Interval{Period: 90 * time.Minute, Waits: true}))
}

var refused = map[string]string{
	"":                      "empty",
	"TZ=UTC":                "zone",
	"cron_tz=UTC 0 0 * * *": "zone",
	"0 0 30 2 *":            "never fires",
	"0 0 31 apr,jun *":      "never fires",
	", * * * *":             "never fires",
	"* * * *":               "5 fields",
	"0 0 0 * * *":           "5 fields",
	"60 * * * *":            "above maximum",
	"*/0 * * * *":           "positive",
	"@every 0s":             "positive",
	"@every -1m":            "positive",
	"@every soon":           "invalid duration",
	"@reboot":               "descriptor",
}

func TestRefusals(t *testing.T) {
	for text, want := range refused {
		_, err := ParseCron(text, time.UTC)
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(want)), text)
	}
}

func TestRangesOfWeekdaysMayEndInSunday(t *testing.T) {
	for text, same := range map[string]string{
		"5-7": "0,5,6", "FRI-SUN": "0,5,6", "1-7/2": "0,1,3,5", "2-7/2": "2,4,6", "sun-7": "0-6", "7,3": "0,3", "sun-sun": "0", "1/2": "1,3,5",
	} {
		NewWithT(t).Expect(mustCron("0 0 1 * "+text, time.UTC)).To(Equal(mustCron("0 0 1 * "+same, time.UTC)), text)
	}
}

func TestEachErrorNamesItsFieldAndHasAValidExample(t *testing.T) {
	example := regexp.MustCompile(`as in "([^"]+)"`)
	check := func(parse func(string, *time.Location) (Schedule, error), text, want string) {
		g := NewWithT(t)
		_, err := parse(text, time.UTC)
		g.Expect(err).To(MatchError(And(ContainSubstring(want), MatchRegexp(example.String()))), text)
		g.Expect(parse(example.FindStringSubmatch(err.Error())[1], time.UTC)).Error().NotTo(HaveOccurred())
	}
	for text, want := range refused {
		check(ParseCron, text, want)
	}
	for text, want := range map[string]string{
		"60 * * * *": "the minute field", "* 24 * * *": "the hour field", "* * 0 * *": "the day of month field", "* * L-2 * *": "the day of month field",
		"* * * L *": "the month field", "* * * * 8": "the day of week field", "* * * * 7-2": "the day of week field", "* * * * 5L": "the day of week field",
		"* TZ=UTC * * *": "the hour field", "* @daily * * *": "the hour field", "0 0 30 2 *": `day of month "30"`,
	} {
		check(ParseCron, text, want)
		check(ParseCronWithSeconds, "0 "+text, want)
	}
	check(ParseCron, "0 0 0 * * *", "timers.CronWithSeconds")
	check(ParseCronWithSeconds, "0 0 * * *", "use timers.Cron")
	check(ParseCronWithSeconds, "60 0 0 * * *", "the second field")
}

func TestSecondsAgreeWithTheLibraryWhereClocksNeverChange(t *testing.T) {
	parser := robfig.NewParser(robfig.Second | robfig.Minute | robfig.Hour | robfig.Dom | robfig.Month | robfig.Dow)
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Fields(drawText(t))[0] + " " + drawText(t)
		ours, theirs := must(ParseCronWithSeconds(text, time.UTC)), must(parser.Parse(text))
		at := time.Unix(rapid.Int64Range(0, 4e9).Draw(t, "unix"), 0).UTC()
		for range 70 {
			got, want := ours.Next(at), theirs.Next(at)
			if !got.Equal(want) {
				t.Fatalf("%q after %s: got %s, want %s", text, at, got, want)
			}
			at = got
		}
	})
}

// allZones lists the database that comes with Go.
func allZones(t *testing.T) []*time.Location {
	root := strings.TrimSpace(string(must(exec.Command("go", "env", "GOROOT").Output())))
	archive := must(zip.OpenReader(filepath.Join(root, "lib", "time", "zoneinfo.zip")))
	defer func() { _ = archive.Close() }()
	var zones []*time.Location
	for _, file := range archive.File {
		zones = append(zones, must(time.LoadLocation(file.Name)))
	}
	NewWithT(t).Expect(len(zones)).To(BeNumerically(">", 400))
	return zones
}

func TestDailyRunsOncePerDateInEveryZone(t *testing.T) {
	for _, zone := range allZones(t) {
		for _, clock := range [][2]int{{0, 0}, {0, 30}, {1, 30}, {2, 0}, {2, 30}, {3, 0}, {23, 30}} {
			schedule := mustCron(fmt.Sprintf("%d %d * * *", clock[1], clock[0]), zone)
			at := time.Date(2026, 1, 1, 0, 0, 0, 0, zone).Add(-time.Second)
			for date := range 365 {
				want := time.Date(2026, 1, 1+date, clock[0], clock[1], 0, 0, time.UTC)
				at = schedule.Next(at)
				_, offset := at.Zone()
				// It is on time by its own offset or, if its time was skipped, by the one before.
				if at.Unix()+int64(offset) == want.Unix() {
					continue
				}
				if _, before := at.Add(-3 * time.Hour).Zone(); before >= offset || at.Unix()+int64(before) != want.Unix() {
					t.Fatalf("%s: the run for %s is at %s", zone, want.Format(time.DateTime), at)
				}
			}
		}
	}
}

func drawText(t *rapid.T) string {
	field := func(low, high int) string {
		a := rapid.IntRange(low, high).Draw(t, "a")
		b := rapid.IntRange(a, high).Draw(t, "b")
		return rapid.SampledFrom([]string{"*", fmt.Sprint(a), fmt.Sprint(a, "-", b), fmt.Sprint(a, ",", b), fmt.Sprint("*/", b+1)}).Draw(t, "field")
	}
	return strings.Join([]string{field(0, 59), field(0, 23), field(1, 28), field(1, 12), field(0, 6)}, " ")
}

func TestAgreesWithCronJobsLibraryWhereClocksNeverChange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := drawText(t)
		zone := time.FixedZone("", 900*rapid.IntRange(-48, 56).Draw(t, "quarters"))
		at := time.Unix(rapid.Int64Range(0, 4e9).Draw(t, "unix"), rapid.Int64Range(0, 1e9-1).Draw(t, "nanos")).In(zone)
		if got, want := mustCron(text, zone).Next(at), must(robfig.ParseStandard(text)).Next(at); !got.Equal(want) {
			t.Fatalf("%q after %s: got %s, want %s", text, at, got, want)
		}
	})
}

func TestASlotIsTheSameFromEveryMomentBeforeIt(t *testing.T) {
	zones := allZones(t)
	rapid.Check(t, func(t *rapid.T) {
		zone := rapid.SampledFrom(zones).Draw(t, "zone")
		schedule := mustCron(strings.Join(strings.Fields(drawText(t))[:2], " ")+" * * *", zone)
		at := time.Unix(rapid.Int64Range(4e8, 3e9).Draw(t, "unix"), 0).In(zone)
		if _, change := at.ZoneBounds(); !change.IsZero() {
			at = change.Add(-3 * time.Hour)
		}
		for range 20 {
			slot := schedule.Next(at)
			between := at.Add(time.Duration(rapid.Int64Range(0, int64(slot.Sub(at))-1).Draw(t, "wait")))
			if again := schedule.Next(between); !again.Equal(slot) {
				t.Fatalf("the slot is %s after %s, but %s after %s", slot, at, again, between)
			}
			at = slot
		}
	})
}

func FuzzParse(f *testing.F) {
	for text := range refused {
		f.Add(text, uint32(0))
	}
	for _, text := range []string{"30 2 * * *", "*/5 1-3,7 ? JAN-mar mon", "0 0 29 2 *", "@daily", "@every 1h", "1/9223372036854775807 * * * *"} {
		f.Add(text, uint32(1774746000))
	}
	zones := []*time.Location{time.UTC, must(time.LoadLocation("Europe/Berlin")), must(time.LoadLocation("Australia/Lord_Howe"))}
	f.Fuzz(func(t *testing.T, text string, unix uint32) {
		spec, err := ParseCron(text, zones[unix%3])
		interval, isInterval := spec.(Interval)
		switch at := time.Unix(int64(unix), 0); {
		case err != nil:
		case isInterval:
			if interval.Period <= 0 {
				t.Fatalf("%q has the period %v", text, interval.Period)
			}
		case !spec.Next(at).After(at):
			t.Fatalf("%q does not advance from %s", text, at)
		}
	})
}
