package task

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

// annotations are those of an object of the timer "backup".
type annotations map[string]string

func request(value string) annotations { return annotations{controls.RunNowKey: value} }

// withRecord adds the record of the request "1".
func (a annotations) withRecord(result controls.Result) annotations {
	a[controls.RecordKey("backup")] = controls.NewRecord("1", result, "", noon)
	return a
}

func (a annotations) showTo(s *steering) ControlChange {
	return s.obey(ReadControls(a, "backup", func(name string) bool { return name == "backup" || name == "verify" }), 0)
}

func TestWhichRequestANewOwnerRuns(t *testing.T) {
	for name, c := range map[string]struct {
		states []annotations
		want   string
	}{
		"a new one":                  {[]annotations{request("1")}, "1"},
		"the newest of two":          {[]annotations{request("1"), request("2")}, "2"},
		"one after an older result":  {[]annotations{request("2").withRecord(controls.Succeeded)}, "2"},
		"an interrupted one":         {[]annotations{request("1").withRecord(controls.Accepted)}, "1"},
		"the same behind another's":  {[]annotations{request("timers=verify;2").withRecord(controls.Accepted)}, "1"},
		"none that has failed":       {[]annotations{request("1").withRecord(controls.Failed)}, ""},
		"none whose result was late": {[]annotations{request("1"), request("1").withRecord(controls.Succeeded)}, ""},
		"none for another timer":     {[]annotations{request("timers=verify;1")}, ""},
		"none that is malformed":     {[]annotations{request("timers=;1")}, ""},
		"none that was removed":      {[]annotations{request("1"), {}}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			var s steering
			for _, state := range c.states {
				state.showTo(&s)
			}
			NewWithT(t).Expect(s.TakeRequest()).To(Equal(c.want))
		})
	}
}

func TestARequestRunsAgainOnlyIfItWasInterrupted(t *testing.T) {
	g := NewWithT(t)
	var s steering
	g.Expect(request("1").showTo(&s).Requested).To(BeTrue())
	g.Expect(s.TakeRequest()).To(Equal("1"))
	g.Expect(request("1").showTo(&s)).To(BeZero(), "the cache does not show the record yet")
	g.Expect(s.Requested()).To(BeFalse())

	s.RequestInterrupted("1")
	g.Expect(s.TakeRequest()).To(Equal("1"))
	request("2").showTo(&s)
	s.RequestInterrupted("1")
	g.Expect(s.TakeRequest()).To(Equal("2"))
}

func TestAMalformedPausePausesAndIsReportedOnce(t *testing.T) {
	g := NewWithT(t)
	var s steering
	malformed := annotations{controls.PausedKey: "until Monday"}
	g.Expect(malformed.showTo(&s).Problems).To(ConsistOf(MatchError(ContainSubstring("malformed"))))
	g.Expect(malformed.showTo(&s)).To(BeZero())
	g.Expect(s.Paused()).To(BeTrue())
	g.Expect(annotations{controls.PausedKey: "no"}.showTo(&s)).To(Equal(ControlChange{Unpaused: true}))
	g.Expect(annotations{controls.PausedKey: "verify, backup"}.showTo(&s)).To(Equal(ControlChange{Paused: true}))
}

func TestTheSameNextRunGivesOneRun(t *testing.T) {
	g := NewWithT(t)
	var s steering
	s.setNextRun(noon)
	g.Expect(s.takeNextRun()).To(BeTrue())
	s.setNextRun(noon)
	g.Expect(s.takeNextRun()).To(BeFalse())

	var restarted steering
	restarted.readNextRun(noon.Add(time.Millisecond), noon) // a stored last run has no fraction
	g.Expect(restarted.nextRunAt()).To(BeZero())
	restarted.readNextRun(noon.Add(time.Hour), noon)
	g.Expect(restarted.nextRunAt()).To(Equal(noon.Add(time.Hour)))
}

func TestARunIsDueWhenItsWindowOpens(t *testing.T) {
	g := NewWithT(t)
	window, err := schedule.ParseWindow("0 14 * * *", time.Hour, time.UTC, false)
	g.Expect(err).NotTo(HaveOccurred())
	s := Task{steering: &steering{settings: Settings{Windows: schedule.NewWindows([]schedule.Window{window})}}}

	opens, closed := s.WindowOpens(noon)
	g.Expect(closed).To(BeTrue())
	g.Expect(opens).To(BeTemporally("==", noon.Add(2*time.Hour)))
	g.Expect(s.WindowCloses(noon)).To(BeZero())
	_, closed = s.WindowOpens(noon.Add(150 * time.Minute))
	g.Expect(closed).To(BeFalse())
	g.Expect(s.WindowCloses(noon.Add(150 * time.Minute))).To(BeTemporally("==", noon.Add(3*time.Hour)))
}
