package await_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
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

	for name, events := range map[string]string{"nothing": "", "an older bookmark": bookmarkJSON(21)} {
		inBubble(t, "no request fails, and a watch brings "+name, func(g Gomega, s *scripted) {
			s.list = inTurn(before, always(200, widgetList(20, widgetJSON(20, "done"))))
			s.watch = func(req *http.Request) reply { return streamFor(req, requestedLength(req), events) }
			g.Expect(untilDone(s.waiter(), someWidget(), time.Hour)).To(BeNumerically("<", 45*time.Second))
			g.Expect(s.reconnects()).To(BeEmpty())
		})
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

// beforeRestore makes the first list look as if it came from an etcd with far higher versions.
type beforeRestore struct {
	next     http.RoundTripper
	restored atomic.Bool
}

func (b *beforeRestore) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := b.next.RoundTrip(req)
	if err != nil || !req.URL.Query().Has("limit") || b.restored.Swap(true) {
		return resp, err
	}
	defer func(original io.Closer) { _ = original.Close() }(resp.Body)
	body, err := io.ReadAll(resp.Body)
	resp.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(`"resourceVersion":"`), []byte(`"resourceVersion":"9000`))))
	return resp, err
}

var _ = Describe("A wait whose version the real server does not have", func() {
	It("gets no event and no error, and reads again once its watch has broken", func(ctx SpecContext) {
		f := newFixture(ctx, "list", "watch")
		cfg := f.proxy.Config()
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return &beforeRestore{next: next} })
		f.connect(cfg)
		f.create(ctx, "w")
		result := f.untilDone(ctx, f.named("w"))
		f.watching()
		Expect(f.proxy.Requests(watches)).To(HaveEach(HaveField("Path", ContainSubstring("resourceVersion=9000"))))
		f.set(ctx, "w", "done")
		Consistently(result).ShouldNot(Receive())

		cut := f.proxy.Cut(tenuretest.Match{Verbs: watches.Verbs, Times: 1})
		Eventually(result).Should(Receive(Succeed()))
		Expect(cut.Hits()).To(Equal(1))
	})

	It("reads again when its watch ends as planned", func(ctx SpecContext) {
		f := newFixture(ctx, "list", "watch")
		cfg := f.proxy.Config()
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return &beforeRestore{next: next} })
		f.connect(cfg)
		f.waiter = f.waiter.With(await.Options{MaxSilence: 4 * time.Second})
		result := f.untilDone(ctx, f.create(ctx, "w"))
		f.watching()
		Expect(f.proxy.Requests(watches)[0].Path).To(ContainSubstring("resourceVersion=9000"))
		f.set(ctx, "w", "done")
		Eventually(result).Should(Receive(Succeed()))
	})
})
