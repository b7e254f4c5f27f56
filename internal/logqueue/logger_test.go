package logqueue

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
)

func TestEachMessageIsBoundedInEachPeriodAndTheRestCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		var lines []string
		var log Logger
		log.SetOutput(funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{}))
		for range linesPerPeriod + 1000 {
			log.Info("common")
		}
		log.Info("rare")
		time.Sleep(period + time.Second)
		log.Info("common")
		log.Flush(t.Context())

		g.Expect(lines[:linesPerPeriod]).To(HaveEach(HaveSuffix(`"msg"="common"`)))
		g.Expect(lines[linesPerPeriod:]).To(HaveExactElements(
			HaveSuffix(`"msg"="rare"`), HaveSuffix(`"message"="common" "count"=1000`), HaveSuffix(`"msg"="common"`),
		))
	})
}
