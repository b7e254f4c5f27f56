package nsselector_test

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing/iotest"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
)

// exchange is one list or watch of a faulty server. A fault may change it, and then send it on or answer it.
type exchange struct {
	*http.Request
	query  url.Values
	server *faultyServer
	next   http.RoundTripper
}

// fault returns nil, nil to leave the request to the next.
type fault func(*exchange) (*http.Response, error)

// faultyServer stands between one cache and the real server.
type faultyServer struct {
	hits atomic.Int32
	seen sync.Map
}

func (s *faultyServer) serve(faults []fault) *rest.Config {
	cfg := cluster.Config()
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(r *http.Request) (*http.Response, error) {
			if !strings.HasSuffix(r.URL.Path, "/widgets") && !strings.HasSuffix(r.URL.Path, "/configmaps") {
				return next.RoundTrip(r)
			}
			e := &exchange{Request: r.Clone(r.Context()), query: r.URL.Query(), server: s, next: next}
			for _, each := range faults {
				if reply, err := each(e); reply != nil || err != nil {
					return reply, err
				}
			}
			return e.send()
		})
	})
	return cfg
}

func (e *exchange) send() (*http.Response, error) {
	e.URL.RawQuery = e.query.Encode()
	return e.next.RoundTrip(e.Request)
}

func (e *exchange) isWatch() bool { return e.query.Has("watch") }

// isFirst is true once for each path, and roughly for each form of the kind.
func (e *exchange) isFirst() bool {
	_, seen := e.server.seen.LoadOrStore(e.URL.Path+e.Header.Get("Accept"), nil)
	return !seen
}

func (e *exchange) answer(code int, body string) (*http.Response, error) {
	e.server.hits.Add(1)
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body)), Request: e.Request}, nil
}

// rewrite sends the request on, and changes the reply's body.
func (e *exchange) rewrite(change func(io.Reader) io.Reader) (*http.Response, error) {
	e.server.hits.Add(1)
	reply, err := e.send()
	if err == nil && reply.StatusCode == http.StatusOK {
		reply.ContentLength, reply.Body = -1, struct {
			io.Reader
			io.Closer
		}{change(reply.Body), reply.Body}
	}
	return reply, err
}

func status(code int, reason metav1.StatusReason) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"Status","status":"Failure","code":%d,"reason":%q,"message":"injected"}`, code, reason)
}

// noStreamingLists is a server before Kubernetes 1.34. It is no hit, since only the stock cache asks for one.
func noStreamingLists(e *exchange) (*http.Response, error) {
	if !e.query.Has("sendInitialEvents") {
		return nil, nil
	}
	defer e.server.hits.Add(-1)
	return e.answer(http.StatusUnprocessableEntity, status(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid))
}

// smallPages is a server with no cache, whose pages have two objects.
func smallPages(e *exchange) (*http.Response, error) {
	if !e.isWatch() && e.query.Has("limit") {
		e.query.Set("limit", "2")
		e.query.Del("resourceVersion")
	}
	return nil, nil
}

func onlyJSON(e *exchange) (*http.Response, error) {
	for format := range strings.SplitSeq(e.Header.Get("Accept"), ",") {
		if strings.Contains(format, "json;as=") {
			e.Header.Set("Accept", format)
			return nil, nil
		}
	}
	e.Header.Set("Accept", "application/json")
	return nil, nil
}

func counted(counts func(*exchange) bool) fault {
	return func(e *exchange) (*http.Response, error) {
		if counts(e) {
			e.server.hits.Add(1)
		}
		return nil, nil
	}
}

func refuse(code int, reason metav1.StatusReason, when func(*exchange) bool) fault {
	return func(e *exchange) (*http.Response, error) {
		if when(e) {
			return e.answer(code, status(code, reason))
		}
		return nil, nil
	}
}

func isLaterPage(e *exchange) bool { return e.query.Has("continue") }
func isAny(*exchange) bool         { return true }

// cutShort ends the first reply, a list or a streaming one, inside an object.
func cutShort(ending error) fault {
	return func(e *exchange) (*http.Response, error) {
		if !e.isFirst() {
			return nil, nil
		}
		return e.rewrite(func(body io.Reader) io.Reader {
			return io.MultiReader(io.LimitReader(body, 300), iotest.ErrReader(ending))
		})
	}
}

// beginWatchWith puts text before the first watch's own events.
func beginWatchWith(text string) fault {
	return func(e *exchange) (*http.Response, error) {
		if !e.isWatch() || !e.isFirst() {
			return nil, nil
		}
		return e.rewrite(func(body io.Reader) io.Reader { return io.MultiReader(strings.NewReader(text+"\n"), body) })
	}
}

func errorEvent(code int, reason metav1.StatusReason) fault {
	return beginWatchWith(`{"type":"ERROR","object":` + status(code, reason) + `}`)
}

var versionField = regexp.MustCompile(`"resourceVersion":"(\d+)"`)

// replaceVersions is an aggregated API whose lists have such versions. It needs onlyJSON, and no watch.
func replaceVersions(template string) fault {
	return func(e *exchange) (*http.Response, error) {
		e.query.Del("resourceVersion")
		e.query.Del("resourceVersionMatch")
		return e.rewrite(func(body io.Reader) io.Reader {
			text, err := io.ReadAll(body)
			return io.MultiReader(bytes.NewReader(versionField.ReplaceAll(text, []byte(template))), iotest.ErrReader(cmp.Or(err, io.EOF)))
		})
	}
}

var noWatch = refuse(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, (*exchange).isWatch)

// expectAsStock has both caches follow the same changes, each through a server with these faults.
func expectAsStock(faults ...fault) {
	names, ours := []string{newNamespace(), newNamespace(), newUnselectedNamespace()}, labels.Set{"spec": group}
	objectsNamed := func(name string) (objects []client.Object) {
		for _, namespace := range names {
			meta := metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: ours}
			objects = append(objects, &testapi.Widget{ObjectMeta: meta}, &corev1.ConfigMap{ObjectMeta: meta})
		}
		return objects
	}
	for _, name := range objectNames[:3] {
		for _, obj := range objectsNamed(name) {
			Expect(admin.Create(ctx, obj)).To(Succeed())
		}
	}

	DeferCleanup(func() { // Other specs count on a list of all Widgets having one page.
		for _, namespace := range names {
			Expect(admin.DeleteAllOf(ctx, &testapi.Widget{}, client.InNamespace(namespace))).To(Succeed())
		}
	})

	var toOurs, toStock faultyServer
	configure := func(opts *cache.Options) { opts.DefaultLabelSelector = labels.SelectorFromSet(ours) }
	op := newOperator(toOurs.serve(faults), nsselector.Options{Labels: inGroup(), SyncTimeout: patient}, configure)
	stockOptions := cache.Options{Scheme: scheme, Mapper: op.mgr.GetRESTMapper()}
	configure(&stockOptions)
	stock := must(cache.New(toStock.serve(faults), stockOptions))
	for _, form := range forms() {
		must(op.cache.GetInformer(ctx, form))
		must(stock.GetInformer(ctx, form))
	}
	op.start()
	DeferCleanup(testkit.Run(stock))
	Expect(stock.WaitForCacheSync(ctx)).To(BeTrue())

	expectSame := func(selected []string, want ...string) {
		GinkgoHelper()
		Eventually(func(g Gomega) {
			for _, namespace := range selected {
				g.Expect(op.list(client.InNamespace(namespace))).To(ConsistOf(want))
				for _, form := range forms() {
					inNamespace := &client.ListOptions{Namespace: namespace}
					g.Expect(listAnswer(op.cache, form, inNamespace)).To(Equal(listAnswer(stock, form, inNamespace)))
				}
			}
			g.Expect(op.Status().Namespaces).To(HaveEach(beActive()))
			g.Expect(op.ready()).To(Succeed())
		}, "45s", "100ms").Should(Succeed())
	}
	expectSame(names[:2], "a", "b", "c")
	label(names[2])
	for n, obj := range objectsNamed("a") {
		Expect(admin.Delete(ctx, obj)).To(Succeed())
		Expect(admin.Create(ctx, objectsNamed("d")[n])).To(Succeed())
	}
	expectSame(names, "b", "c", "d")
	Expect([]int32{toOurs.hits.Load(), toStock.hits.Load()}).To(HaveEach(BeNumerically(">", 0)), "both caches should meet the fault")
}

var _ = inBothModes("What client-go's Reflector survives", func() {
	DescribeTable("leaves the answers of a stock cache", expectAsStock,
		Entry("no streaming lists, and small pages", noStreamingLists, smallPages, counted(isLaterPage)),
		Entry("no protobuf", onlyJSON, counted(isAny)),
		Entry("a list whose connection breaks", cutShort(io.ErrUnexpectedEOF)),
		Entry("a list that ends early, as if it were whole", cutShort(io.EOF)),
		Entry("a page that is cut short", noStreamingLists, smallPages, cutShort(io.EOF)),
		Entry("a later page that fails", noStreamingLists, smallPages,
			refuse(http.StatusInternalServerError, metav1.StatusReasonInternalError, func(e *exchange) bool { return isLaterPage(e) && e.isFirst() })),
		Entry("pages that always expire", noStreamingLists, smallPages, refuse(http.StatusGone, metav1.StatusReasonExpired, isLaterPage)),
		Entry("a 429", refuse(http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests, (*exchange).isFirst)),
		Entry("a watch with an internal error", onlyJSON, errorEvent(http.StatusInternalServerError, metav1.StatusReasonInternalError)),
		Entry("a watch with a 429", onlyJSON, errorEvent(http.StatusTooManyRequests, metav1.StatusReasonTooManyRequests)),
		Entry("a watch that has expired", onlyJSON, errorEvent(http.StatusGone, metav1.StatusReasonExpired)),
		Entry("a watch with garbage", onlyJSON, beginWatchWith("<html>")),
		Entry("an event of an unknown type", onlyJSON, beginWatchWith(`{"type":"RENAMED","object":{}}`)),
		Entry("an event of another kind", onlyJSON, beginWatchWith(`{"type":"ADDED","object":{"apiVersion":"v1","kind":"Pod","metadata":{"name":"x"}}}`)),
		Entry("a kind that has no watch", noWatch),
		Entry("a Role that lacks watch", refuse(http.StatusForbidden, metav1.StatusReasonForbidden, (*exchange).isWatch)),
		Entry("a kind that has no versions", noWatch, onlyJSON, replaceVersions(`"resourceVersion":""`)),
		Entry("versions that are no numbers", noWatch, onlyJSON, replaceVersions(`"resourceVersion":"v${1}"`)),
	)
})
