package controls

import (
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"pgregory.net/rapid"
)

func TestPauses(t *testing.T) {
	g := NewWithT(t)
	for value, want := range map[string]Pause{
		"": {}, "False": {}, " TRUE\n": {All: true}, "backup": {Timers: []string{"backup"}}, "a, b.c_d,": {Timers: []string{"a", "b.c_d"}},
		"0": {}, "no": {}, `""`: {}, "yes": {All: true}, `"true"`: {All: true}, "“On” # incident": {All: true}, `"a", "b" # why`: {Timers: []string{"a", "b"}},
	} {
		g.Expect(ParsePause(value)).To(Equal(want), value)
		g.Expect(ParsePause(want.String())).To(Equal(want), value)
	}
	for _, value := range []string{",", "a b", "true,a", "# incident", "a/b", strings.Repeat("a", 1<<16)} {
		pause, err := ParsePause(value)
		g.Expect(pause.All).To(BeTrue(), value)
		g.Expect(err).To(MatchError(HavePrefix("tenure.dev/paused is malformed")), value)
		g.Expect(len(err.Error())).To(BeNumerically("<", 400))
	}
}

func TestRequests(t *testing.T) {
	g := NewWithT(t)
	for value, want := range map[string]Request{
		"2026-03-02T14:35:10Z": {Text: "2026-03-02T14:35:10Z"},
		"a=b;c":                {Text: "a=b;c"},
		"timers=a,b;x;y":       {Timers: []string{"a", "b"}, Text: "x;y"},
	} {
		g.Expect(ParseRequest(value)).To(Equal(want))
		g.Expect(want.String()).To(Equal(value))
	}
	for _, value := range []string{"timers=", "timers=;x", "timers=a b;x"} {
		g.Expect(ParseRequest(value)).Error().To(MatchError(HavePrefix("tenure.dev/run-now is malformed")), value)
	}
}

func TestTheStoredRecord(t *testing.T) {
	g := NewWithT(t)
	const stored = `{"request":"ticket 12","result":"Failed","message":"no space","time":"2026-03-02T14:35:10Z"}`
	at := time.Date(2026, 3, 2, 14, 35, 10, 0, time.UTC)
	g.Expect(NewRecord("ticket 12", Failed, "no space", at.Add(time.Millisecond))).To(Equal(stored))
	annotations := map[string]string{"handled.tenure.dev/backup": stored, "handled.tenure.dev/damaged": "{", "other": stored}
	g.Expect(Answers(annotations, "ticket 12")).To(Equal(map[string]Record{"backup": {"ticket 12", Failed, "no space", at}}))
	g.Expect(Answers(annotations, "ticket 13")).To(BeEmpty())
}

func TestARecordOfAnyTextIsSmallAndAnswersOnlyIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Repeat(string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))+rapid.String().Draw(t, "text"), rapid.IntRange(1, 999).Draw(t, "times"))
		value := NewRecord(text, Failed, text, time.Unix(0, 0))
		_, own := Answer(map[string]string{RecordKey("a"): value}, "a", text)
		_, other := Answer(map[string]string{RecordKey("a"): value}, "a", text+"x")
		if !own || other || len(value) > 4096 {
			t.Fatalf("the record is %s", value)
		}
	})
}
