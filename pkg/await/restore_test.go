package await_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/await"
)

// After a restore, the server accepts a watch from a version that it has lost, and sends nothing on it.
func TestARestoredEtcd(t *testing.T) {
	before := always(200, widgetList(1000, widgetJSON(1000, "")))
	for name, after := range map[string]string{
		"versions are lower":            widgetList(20, widgetJSON(20, "done")),
		"versions have caught up":       widgetList(2000, widgetJSON(20, "done")),
		"a version has another content": widgetList(1000, widgetJSON(1000, "done")),
	} {
		for _, passedIn := range []string{"", "1000"} {
			for cause, broken := range map[string]handler{"an outage": unreachable, "a watch that ends early": always(200, "")} {
				inBubble(t, name+" after "+cause+", with resourceVersion "+passedIn, func(g Gomega, s *scripted) {
					s.list, s.watch = inTurn(before, always(200, after)), inTurn(broken, s.watch)
					widget := someWidget()
					widget.ResourceVersion = passedIn
					g.Expect(untilDone(s.waiter(), widget, time.Hour)).To(BeNumerically("<", 11*time.Second))
				})
			}
		}
	}

	inBubble(t, "a wait begins with an object from before the restore", func(g Gomega, s *scripted) {
		s.watch = doneEvent
		widget := someWidget()
		widget.ResourceVersion = "1000"
		g.Expect(untilDone(s.waiter(), widget, time.Hour)).To(BeNumerically("~", 5500*time.Millisecond, 500*time.Millisecond))
	})

	inBubble(t, "an object that the backup lacks is deleted", func(g Gomega, s *scripted) {
		s.list, s.watch = inTurn(before, always(200, widgetList(20, ""))), inTurn(unreachable, s.watch)
		_, err := untilDone(s.waiter(), someWidget(), time.Hour)
		g.Expect(err).To(MatchError(await.ErrDeleted))
	})

	inBubble(t, "a set is read again", func(g Gomega, s *scripted) {
		s.list, s.watch = inTurn(before, always(200, widgetList(20, ""))), inTurn(unreachable, s.watch)
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		g.Expect(await.AllDeleted(ctx, s.waiter(), &testapi.WidgetList{}, 1)).To(Succeed())
	})

	inBubble(t, "a broken watch costs one read", func(g Gomega, s *scripted) {
		s.watch = inTurn(unreachable, s.watch)
		_, err := untilDone(s.waiter(), someWidget(), time.Hour)
		g.Expect(err).To(MatchError(context.DeadlineExceeded))
		g.Expect(s.sent("list")).To(HaveLen(2))
		g.Expect(s.seen()).To(HaveLen(1))
	})

	inBubble(t, "a wait keeps watching while the rate limit allows no read", func(g Gomega, s *scripted) {
		cfg, quiet := s.config(), s.watch
		cfg.QPS, cfg.Burst = 0.001, 2
		s.watch = inTurn(unreachable, quiet, quiet, doneEvent)
		g.Expect(untilDone(must(await.NewForConfig(cfg, scheme)), someWidget(), time.Hour)).To(BeNumerically("<", time.Minute))
		g.Expect(s.sent("list")).To(HaveLen(1))
	})

	inBubble(t, "a wait keeps watching while that read fails", func(g Gomega, s *scripted) {
		s.list, s.watch = inTurn(s.list, always(http.StatusInternalServerError, "")), inTurn(unreachable, s.watch, doneEvent)
		g.Expect(untilDone(s.waiter(), someWidget(), time.Hour)).To(BeNumerically("<", time.Minute))
	})
}
