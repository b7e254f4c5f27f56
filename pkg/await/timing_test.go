package await_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/await"
)

var doneEvent = always(200, eventJSON("MODIFIED", widgetJSON(99, "done")))

func TestRetriesHaveABoundedRate(t *testing.T) {
	for name, watch := range map[string]handler{
		"a watch that ends at once":       always(200, ""),
		"a 410 after every list":          always(200, eventJSON("ERROR", `{"code":410,"reason":"Expired"}`)),
		"a bookmark that moves nothing":   always(200, eventJSON("BOOKMARK", `{"metadata":{"resourceVersion":"10"}}`)),
		"a 503 from a proxy":              always(503, "<html>"),
		"a 200 from a proxy":              always(200, "<html>"),
		"an event of an unknown type":     always(200, eventJSON("NEW", "{}")),
		"a 401 for watches but not reads": always(401, ""),
	} {
		inBubble(t, name, func(g Gomega, s *scripted) {
			s.watch = watch
			took, err := untilDone(s.waiter(), someWidget(), 10*time.Minute)
			g.Expect(err).To(MatchError(context.DeadlineExceeded))
			g.Expect(err).To(MatchError(ContainSubstring("last seen: resourceVersion 10; last API error")))
			g.Expect(took).To(Equal(10 * time.Minute))

			longest := 10 * time.Second
			if apierrors.IsUnauthorized(s.reconnects()[0].Err) {
				longest = time.Second
			}
			pauses := map[time.Duration]bool{}
			for i, reconnect := range s.reconnects() {
				full := min(100*time.Millisecond<<min(i, 10), longest)
				g.Expect(reconnect.Delay).To(BeNumerically("~", full*3/4, full/4))
				pauses[reconnect.Delay] = true
			}
			g.Expect(len(pauses)).To(BeNumerically(">", 50), "pauses have no jitter")
			g.Expect(len(s.sent("watch"))).To(BeNumerically("<=", 10+int(2*took/longest)))
		})
	}
}

func TestResuming(t *testing.T) {
	inBubble(t, "a wait of three days only renews its watch", func(g Gomega, s *scripted) {
		end, quiet := time.Now().Add(72*time.Hour), s.watch
		s.watch = func(req *http.Request) reply {
			if time.Now().Before(end) {
				return quiet(req)
			}
			return doneEvent(req)
		}
		g.Expect(untilDone(s.waiter(), someWidget(), 100*time.Hour)).To(BeNumerically(">=", 72*time.Hour))
		g.Expect(s.sent("list")).To(HaveLen(1))
		g.Expect(s.reconnects()).To(BeEmpty())
	})

	inBubble(t, "a bookmark moves the start of the next watch, and resets the backoff", func(g Gomega, s *scripted) {
		down := always(500, "")
		s.watch = inTurn(down, down, down, always(200, eventJSON("BOOKMARK", `{"metadata":{"resourceVersion":"42"}}`)), doneEvent)
		g.Expect(untilDone(s.waiter(), someWidget(), time.Hour)).Error().To(Succeed())
		g.Expect(s.sent("watch")[4].URL.RawQuery).To(And(ContainSubstring("resourceVersion=42"), ContainSubstring("allowWatchBookmarks=true")))
		g.Expect(s.reconnects()[3].Delay).To(BeNumerically("<=", 100*time.Millisecond))
		g.Expect(s.seen()).To(HaveLen(2), "a bookmark is no state")
	})

	inBubble(t, "a long outage loses no state in between", func(g Gomega, s *scripted) {
		end, down := time.Now().Add(time.Hour), always(503, "")
		after := func(answer handler) handler {
			return func(req *http.Request) reply {
				if time.Now().Before(end) {
					return down(req)
				}
				return answer(req)
			}
		}
		s.list = inTurn(s.list, after(always(200, widgetList(100, ""))))
		s.watch = after(always(200, eventJSON("DELETED", widgetJSON(99, "done"))))
		g.Expect(untilDone(s.waiter(), someWidget(), 2*time.Hour)).Error().To(Succeed())
	})

	inBubble(t, "reads stand in for watches that keep failing", func(g Gomega, s *scripted) {
		s.list, s.watch = inTurn(s.list, always(200, widgetList(11, widgetJSON(11, "done")))), always(502, "")
		g.Expect(untilDone(s.waiter(), someWidget(), time.Hour)).To(BeNumerically("<", time.Second))
	})

	inBubble(t, "a silent watch hides a change for 45 seconds and one short pause", func(g Gomega, s *scripted) {
		s.list = inTurn(s.list, always(200, widgetList(11, widgetJSON(11, "done"))))
		s.watch = func(req *http.Request) reply { return streamFor(req, 24*time.Hour, "") }
		g.Expect(untilDone(s.waiter(), someWidget(), time.Hour)).To(BeNumerically("~", 45*time.Second, 100*time.Millisecond))
	})

	inBubble(t, "Retry-After holds back reads as well as watches", func(g Gomega, s *scripted) {
		s.watch = func(req *http.Request) reply {
			resp := always(429, "slow down")(req)
			resp.header.Set("Retry-After", "60")
			return resp
		}
		_, err := untilDone(s.waiter(), someWidget(), 10*time.Minute)
		g.Expect(err).To(And(MatchError(context.DeadlineExceeded), MatchError(apierrors.IsTooManyRequests, "IsTooManyRequests")))
		g.Expect(len(s.sent("watch"))).To(BeNumerically("<=", 10))
		g.Expect(s.sent("list")).To(HaveLen(1))
	})

	inBubble(t, "Retry-After counts also if a read that stands in brings it", func(g Gomega, s *scripted) {
		s.watch = always(502, "")
		s.list = inTurn(s.list, always(429, `{"kind":"Status","status":"Failure","code":429,"details":{"retryAfterSeconds":60}}`))
		_, err := untilDone(s.waiter(), someWidget(), time.Minute)
		g.Expect(err).To(MatchError(apierrors.IsTooManyRequests, "IsTooManyRequests"))
		g.Expect(s.sent("list")).To(HaveLen(2))
	})
}

func TestUntrustworthyAnswers(t *testing.T) {
	inBubble(t, "a state older than the object passed in is never tested", func(g Gomega, s *scripted) {
		s.list = inTurn(
			always(200, widgetList(9, widgetJSON(9, "done"))),
			always(200, widgetList(9, "")),
			always(200, widgetList(20, widgetJSON(9, "done"))),
			s.list,
		)
		s.watch = inTurn(always(200, eventJSON("MODIFIED", widgetJSON(9, "done"))), doneEvent)
		widget := someWidget()
		widget.UID, widget.ResourceVersion = "u", "10"
		g.Expect(untilDone(s.waiter(), widget, time.Hour)).Error().To(Succeed())
		g.Expect(s.seen()).To(HaveExactElements(HaveField("Object.ResourceVersion", "10"), HaveField("Object.ResourceVersion", "99")))
	})

	for name, answer := range map[string]handler{
		"a 404 from a proxy":  always(404, "no such route"),
		"an empty JSON reply": always(200, "{}"),
		"a cut list":          always(200, `{"metadata":{"resourceVersion":"10"},"items":[`),
		"a 404 for a get that does not name the object": func(req *http.Request) reply {
			if req.URL.RawQuery != "" {
				return always(403, "")(req)
			}
			return always(404, `{"kind":"Status","status":"Failure","code":404,"reason":"NotFound","details":{}}`)(req)
		},
	} {
		inBubble(t, name+" is no deletion", func(g Gomega, s *scripted) {
			s.list = answer
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			g.Expect(await.Deleted(ctx, s.waiter(), someWidget())).To(And(HaveOccurred(), Not(MatchError(apierrors.IsNotFound, "IsNotFound"))))
		})
	}

	inBubble(t, "a token source's own 404 is only an outage", func(g Gomega, s *scripted) {
		s.list = func(*http.Request) reply {
			return reply{err: apierrors.NewNotFound(schema.GroupResource{Resource: "secrets"}, "w")}
		}
		_, err := untilDone(s.waiter(), someWidget(), time.Minute)
		g.Expect(err).To(And(MatchError(context.DeadlineExceeded), MatchError(HaveSuffix(`secrets "w" not found`))))
		g.Expect(apierrors.IsNotFound(err)).To(BeFalse())
	})

	inBubble(t, "an object that does not fit its Go type ends the wait", func(g Gomega, s *scripted) {
		s.list = always(200, widgetList(10, `{"spec":{"value":1}}`))
		g.Expect(untilDone(s.waiter(), someWidget(), time.Hour)).Error().To(MatchError(ContainSubstring("decoding into *testapi.Widget")))
	})

	inBubble(t, "a set is judged only on all its pages", func(g Gomega, s *scripted) {
		first := always(200, `{"metadata":{"resourceVersion":"10","continue":"more"},"items":[{"metadata":{"name":"a"},"spec":{"value":"done"}}]}`)
		s.list, s.watch = inTurn(first, always(410, ""), first, s.list), doneEvent
		var list testapi.WidgetList
		g.Expect(await.UntilAll(context.Background(), s.waiter(), &list, 1, isDone)).To(Succeed())
		g.Expect(list.Items).To(HaveLen(2))
		g.Expect(s.sent("list")).To(WithTransform(func(sent []*http.Request) (tokens []string) {
			for _, req := range sent {
				tokens = append(tokens, req.URL.Query().Get("continue"))
			}
			return tokens
		}, Equal([]string{"", "more", "", "more"})))
	})
}

func TestReturning(t *testing.T) {
	for _, code := range []int{http.StatusUnauthorized, http.StatusForbidden} {
		inBubble(t, http.StatusText(code)+" ends a wait after five seconds", func(g Gomega, s *scripted) {
			s.list = always(code, "")
			took, err := untilDone(s.waiter(), someWidget(), time.Hour)
			g.Expect(took).To(Equal(5 * time.Second))
			g.Expect(apierrors.ReasonForError(err)).To(BeEquivalentTo(http.StatusText(code)))
		})
	}

	inBubble(t, "refusals with an outage between them do not add up", func(g Gomega, s *scripted) {
		refused, down := always(403, ""), always(503, "")
		s.watch = inTurn(refused, down, down, down, down, down, down, down, refused, doneEvent)
		s.list = inTurn(s.list, refused)
		g.Expect(untilDone(s.waiter(), someWidget(), time.Hour)).To(BeNumerically(">", 5*time.Second))
	})

	inBubble(t, "a transport that ignores its context holds no wait", func(g Gomega, s *scripted) {
		release := make(chan struct{})
		defer close(release)
		s.list = func(req *http.Request) reply {
			<-release
			return always(200, "")(req)
		}
		took, err := untilDone(s.waiter(), someWidget(), time.Second)
		g.Expect(err).To(And(MatchError(context.DeadlineExceeded), MatchError(ContainSubstring("no read has succeeded"))))
		g.Expect(took).To(Equal(time.Second))
	})

	inBubble(t, "requests start in turns, and those that hang make way", func(g Gomega, s *scripted) {
		answer := s.list
		s.list = func(req *http.Request) reply {
			if strings.Contains(req.URL.Path, "/ns/") {
				<-req.Context().Done()
			}
			return answer(req)
		}
		s.watch = doneEvent
		waiter := s.waiter()
		defer waiter.Close()
		for range 100 {
			background(func() error { return await.Deleted(context.Background(), waiter, someWidget()) })
		}
		synctest.Wait()
		g.Expect(s.sent("list")).To(HaveLen(64))
		elsewhere := someWidget()
		elsewhere.Namespace = "other"
		g.Expect(untilDone(waiter, elsewhere, time.Hour)).To(Equal(250 * time.Millisecond))
	})

	inBubble(t, "the config's rate limit is kept, and does not change how a wait ends", func(g Gomega, s *scripted) {
		cfg := s.config()
		cfg.QPS, cfg.Burst = 0.001, 1
		waiter := must(await.NewForConfig(cfg, scheme))
		took, err := untilDone(waiter, someWidget(), time.Minute)
		g.Expect(err).To(And(MatchError(context.DeadlineExceeded), MatchError(ContainSubstring("client rate limiter"))))
		g.Expect(took).To(Equal(time.Minute))

		time.AfterFunc(time.Second, waiter.Close)
		took, err = untilDone(waiter, someWidget(), time.Hour)
		g.Expect(err).To(MatchError(await.ErrStopped))
		g.Expect(took).To(Equal(time.Second))
		g.Expect(s.sent("list")).To(BeEmpty())
	})

	inBubble(t, "many waits share one discovery, and each ends with its context's error and cause", func(g Gomega, s *scripted) {
		ctx, cancel := context.WithCancelCause(context.Background())
		waiter, cause := s.waiter(), errors.New("no longer needed")
		var results []<-chan error
		for range 50 {
			results = append(results, background(func() error { return await.Until(ctx, waiter, someWidget(), isDone) }))
		}
		synctest.Wait()
		cancel(cause)
		for _, result := range results {
			g.Expect(<-result).To(And(MatchError(context.Canceled), MatchError(cause)))
		}
		g.Expect(s.sent("discover")).To(HaveLen(1))
		g.Expect(s.sent("watch")).To(HaveLen(50))
	})

	inBubble(t, "the page of a proxy's 403 is escaped", func(g Gomega, s *scripted) {
		s.list = always(403, "no\n\x1b[2J")
		_, err := untilDone(s.waiter(), someWidget(), time.Hour)
		g.Expect(err).To(MatchError(ContainSubstring(`no\n\x1b[2J`)))
	})

	inBubble(t, "an API error that has passed is told, but does not match", func(g Gomega, s *scripted) {
		s.list = inTurn(always(500, "\x1b[2J"), s.list)
		waiter := s.waiter()
		_, err := untilDone(waiter, someWidget(), time.Minute)
		g.Expect(err).To(MatchError(HaveSuffix(`last API error, 1m0s ago: an error on the server ("\x1b[2J") has prevented the request from succeeding`)))
		g.Expect(apierrors.IsInternalError(err)).To(BeFalse())
		g.Expect(apierrors.IsInternalError(waiter.Status().LastError)).To(BeTrue())
	})
}
