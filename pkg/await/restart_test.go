package await_test

import (
	"context"
	"net/http"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/tenure-operator/tenure/pkg/await"
)

func unreachable(*http.Request) reply { return reply{err: syscall.ECONNREFUSED} }

// during answers with first for that long from now, and with then afterwards.
func during(length time.Duration, first, then handler) handler {
	end := time.Now().Add(length)
	return func(req *http.Request) reply {
		if time.Now().Before(end) {
			return first(req)
		}
		return then(req)
	}
}

func delayed(delay time.Duration, answer handler) handler {
	return func(req *http.Request) reply {
		time.Sleep(delay)
		return answer(req)
	}
}

func TestARestartingServer(t *testing.T) {
	doneList, notFound := always(200, widgetList(99, widgetJSON(99, "done"))), always(404, "")

	for _, code := range []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound} {
		refused, name := always(code, ""), http.StatusText(code)

		inBubble(t, name+" for 4 s at each start of a crash loop ends no wait", func(g Gomega, s *scripted) {
			const crashLoop = 10 * time.Minute
			start := time.Now()
			looping := func(req *http.Request) reply {
				if time.Since(start)%(6*time.Second) < 4*time.Second {
					return refused(req)
				}
				return unreachable(req)
			}
			s.list, s.watch = inTurn(s.list, during(crashLoop, looping, doneList)), during(crashLoop, looping, doneEvent)
			g.Expect(untilDone(s.waiter(), someWidget(), time.Hour)).To(BeNumerically(">=", crashLoop))
		})

		inBubble(t, name+" before and after a request that hangs ends no wait", func(g Gomega, s *scripted) {
			s.list, s.watch = inTurn(s.list, refused), inTurn(refused, delayed(20*time.Second, refused), doneEvent)
			g.Expect(untilDone(s.waiter(), someWidget(), time.Hour)).To(BeNumerically(">", 20*time.Second))
		})

		inBubble(t, name+" ends no wait while reads find the server away", func(g Gomega, s *scripted) {
			s.list, s.watch = inTurn(s.list, unreachable), during(time.Minute, refused, doneEvent)
			g.Expect(untilDone(s.waiter(), someWidget(), time.Hour)).To(BeNumerically(">=", time.Minute))
		})

		inBubble(t, name+" that lasts after an outage ends the wait, however slowly it comes", func(g Gomega, s *scripted) {
			s.watch = during(time.Minute, unreachable, delayed(3*time.Second, refused))
			s.list = inTurn(s.list, s.watch)
			took, err := untilDone(s.waiter(), someWidget(), time.Hour)
			g.Expect(err).To(And(HaveOccurred(), Not(MatchError(context.DeadlineExceeded))))
			g.Expect(took).To(BeNumerically("~", 2*time.Minute+15*time.Second, 70*time.Second))
		})
	}

	for name, missing := range map[string]handler{"group": notFound, "kind": always(200, `{"resources":[]}`)} {
		inBubble(t, "a "+name+" that discovery lacks just after an outage ends no wait", func(g Gomega, s *scripted) {
			s.discover, s.list = inTurn(unreachable, missing, missing, s.discover), doneList
			g.Expect(untilDone(s.waiter(), someWidget(), time.Hour)).Error().To(Succeed())
		})

		inBubble(t, "a "+name+" that discovery goes on lacking ends the wait", func(g Gomega, s *scripted) {
			s.discover = inTurn(unreachable, missing)
			took, err := untilDone(s.waiter(), someWidget(), time.Hour)
			g.Expect(err).To(MatchError(meta.IsNoMatchError, "IsNoMatchError"))
			g.Expect(took).To(BeNumerically("~", 5*time.Second, 100*time.Millisecond))
		})
	}

	inBubble(t, "one wait's passing 404 does not fail the next", func(g Gomega, s *scripted) {
		s.discover, s.list = inTurn(s.discover, notFound), during(2*time.Second, notFound, doneList)
		waiter := s.waiter()
		first := background(func() error { return await.Until(context.Background(), waiter, someWidget(), isDone) })
		time.Sleep(time.Second)
		_, second := untilDone(waiter, someWidget(), time.Hour)
		g.Expect([]error{<-first, second}).To(HaveEach(Succeed()))
	})

	for name, limit := range map[string]time.Duration{"the refusal timeout": time.Hour, "its wait": time.Second} {
		inBubble(t, "a kind is looked up again after a 404 that outlasts "+name, func(g Gomega, s *scripted) {
			s.discover, s.list = inTurn(s.discover, notFound), notFound
			waiter := s.waiter()
			_, err := untilDone(waiter, someWidget(), limit)
			g.Expect(err).To(HaveOccurred())
			took, err := untilDone(waiter, someWidget(), time.Hour)
			g.Expect(err).To(MatchError(meta.IsNoMatchError, "IsNoMatchError"))
			g.Expect(took).To(BeZero())
		})
	}
}
