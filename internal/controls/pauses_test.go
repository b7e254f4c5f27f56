package controls

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

var noon = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

func TestTheStoredPause(t *testing.T) {
	g := NewWithT(t)
	pauses := Pauses{{Timer: "verify"}, {Until: noon, Reason: `a "restore"`}}
	stored := map[string]string{
		"tenure.dev/paused":        "true ",
		"tenure.dev/pause-details": `[{"timer":"verify"},{"until":"2026-03-02T12:00:00Z","reason":"a \"restore\""}]`,
	}
	g.Expect(pauses.Annotations()).To(Equal(stored))
	g.Expect(ReadPauses(stored)).To(Equal(pauses))
	for timer, want := range map[string]PauseEntry{"Verify": pauses[0], "backup": pauses[1]} {
		got, _ := pauses.Of(timer)
		g.Expect(got).To(Equal(want))
	}
}

// The first release trims spaces, and takes nothing but "true" or names for a pause.
func TestDetailsLeaveAValueThatTheFirstReleaseObeys(t *testing.T) {
	g := NewWithT(t)
	for want, pauses := range map[string]Pauses{"true": {{Until: noon}}, "a,b": {{Timer: "a", Reason: "# why"}, {Timer: "b"}}} {
		g.Expect(strings.TrimSpace(pauses.Annotations()[PausedKey])).To(Equal(want))
	}
}

func TestDetailsEndOnlyThePauseThatTheyCameWith(t *testing.T) {
	g := NewWithT(t)
	old := Pauses{{Until: noon}}.Annotations()[PauseDetailsKey]
	for value, want := range map[string]Pauses{"true": {{}}, "a" + detailedSuffix: {{Timer: "a"}}, "": nil} {
		g.Expect(ReadPauses(map[string]string{PausedKey: value, PauseDetailsKey: old})).To(Equal(want), value)
	}
	for _, details := range []string{"", "{", "[]", "null", `[{"until":"soon"}]`} {
		g.Expect(ReadPauses(map[string]string{PausedKey: "true ", PauseDetailsKey: details})).To(Equal(Pauses{{}}), details)
	}
}
