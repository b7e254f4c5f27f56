package await_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/await"
)

// scripted is an in-memory server, for days of fake time and for answers that a real one will not
// give on demand. By default it has one Widget that never changes.
type scripted struct {
	progress
	discover, list, watch handler

	mu       sync.Mutex
	requests map[string][]*http.Request
}

type handler func(*http.Request) reply

type reply struct {
	code   int
	header http.Header
	body   io.Reader
	err    error
}

// inBubble runs test on a fake clock. A goroutine that it leaves behind fails it.
func inBubble(t *testing.T, name string, test func(g Gomega, s *scripted)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(NewWithT(t), newScripted())
		})
	})
}

func newScripted() *scripted {
	return &scripted{
		requests: map[string][]*http.Request{},
		discover: always(200, `{"resources":[{"name":"widgets/status","kind":"Widget"},{"name":"widgets","kind":"Widget","namespaced":true}]}`),
		list:     always(200, widgetList(10, widgetJSON(10, ""))),
		watch:    func(req *http.Request) reply { return streamFor(req, requestedLength(req), bookmarkJSON(10)) },
	}
}

func (s *scripted) RoundTrip(req *http.Request) (*http.Response, error) {
	verb, handle := "list", s.list
	switch {
	case !strings.Contains(req.URL.Path, "/widgets"):
		verb, handle = "discover", s.discover
	case req.URL.Query().Has("watch"):
		verb, handle = "watch", s.watch
	}
	s.mu.Lock()
	s.requests[verb] = append(s.requests[verb], req)
	s.mu.Unlock()
	answer := handle(req)
	if answer.err != nil {
		return nil, answer.err
	}
	return &http.Response{StatusCode: answer.code, Header: answer.header, Body: io.NopCloser(answer.body)}, nil
}

func (s *scripted) sent(verb string) []*http.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[verb]
}

func (s *scripted) config() *rest.Config {
	return &rest.Config{Host: "http://127.0.0.1:1", Transport: s}
}

func (s *scripted) waiter() *await.Waiter {
	return must(await.NewForConfig(s.config(), scheme)).With(await.Options{Progress: s.record})
}

// untilDone waits for at most limit, and also returns how long that took.
func untilDone(w *await.Waiter, widget *testapi.Widget, limit time.Duration) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	start := time.Now()
	err := await.Until(ctx, w, widget, isDone)
	return time.Since(start), err
}

func someWidget() *testapi.Widget {
	return &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "w"}}
}

func widgetJSON(version int, value string) string {
	return fmt.Sprintf(`{"metadata":{"namespace":"ns","name":"w","uid":"u","resourceVersion":"%d"},"spec":{"value":%q}}`, version, value)
}

func widgetList(version int, items string) string {
	return fmt.Sprintf(`{"metadata":{"resourceVersion":"%d"},"items":[%s]}`, version, items)
}

func eventJSON(kind, object string) string {
	return fmt.Sprintf(`{"type":%q,"object":%s}`+"\n", kind, object)
}

func bookmarkJSON(version int) string {
	return eventJSON("BOOKMARK", fmt.Sprintf(`{"metadata":{"resourceVersion":"%d"}}`, version))
}

func always(code int, body string) handler {
	return func(*http.Request) reply {
		return reply{code: code, header: http.Header{}, body: strings.NewReader(body)}
	}
}

// inTurn gives each answer once, and the last for ever.
func inTurn(answers ...handler) handler {
	return func(req *http.Request) reply {
		next := answers[0]
		if len(answers) > 1 {
			answers = answers[1:]
		}
		return next(req)
	}
}

func requestedLength(req *http.Request) time.Duration {
	return time.Duration(must(strconv.Atoi(req.URL.Query().Get("timeoutSeconds")))) * time.Second
}

// streamFor sends events, and ends after length.
func streamFor(req *http.Request, length time.Duration, events string) reply {
	rest, end := io.Pipe()
	go func() {
		select {
		case <-time.After(length):
		case <-req.Context().Done():
		}
		end.CloseWithError(req.Context().Err())
	}()
	return reply{code: http.StatusOK, body: io.MultiReader(strings.NewReader(events), rest)}
}
