package main

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/controls"
)

func TestAFailedRunCountsAlthoughAnotherTimerDidNotAnswer(t *testing.T) {
	g, item, now := NewWithT(t), &runItem{}, time.Now()
	item.judge(map[string]string{
		controls.RunNowKey: "request", controls.RecordKey("backup"): controls.NewRecord("request", controls.Failed, "no space", now),
	}, "request", []string{"backup", "verfy"}, now)
	report, to := runReport{Items: []*runItem{item}}, &page{}
	report.describe(to)
	g.Expect(to.text.String()).To(ContainSubstring("no answer from verfy"))
	g.Expect(report.worstError().(failure).code).To(Equal(exitRunFailed)) //nolint:errorlint // it is not wrapped
}
