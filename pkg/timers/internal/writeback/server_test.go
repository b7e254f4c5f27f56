package writeback

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"path"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/timers/internal/statusedit"
)

type widget = testapi.Widget

const (
	finalizer = "test.tenure.dev/timer"
	grace     = 5 * time.Second
)

var (
	scheme = testapi.Scheme()
	gvk    = testapi.GroupVersion.WithKind("Widget")
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	goleak.VerifyTestMain(m)
}

func must[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

// fault is what happens to one request.
type fault struct {
	delay time.Duration
	// code, if set, is the answer in place of the real one.
	code      int
	message   string
	loseReply bool
}

// server holds Widgets in memory behind a real client, so that rate limits and retries run on
// synthetic time. What a real server decides is tested in the parent package.
type server struct {
	cluster.Cluster
	config *rest.Config
	client client.Client

	mu      sync.Mutex
	objects map[string]*widget
	version int
	// inject is asked about each patch, and mutate sees each result as a webhook would.
	inject                             func(toStatus bool, body string) fault
	mutate                             func(*widget)
	patches, lists, underWay, mostOpen int
}

func (s *server) GetConfig() *rest.Config        { return s.config }
func (s *server) GetHTTPClient() *http.Client    { return &http.Client{Transport: s} }
func (s *server) GetClient() client.Client       { return s.client }
func (s *server) GetAPIReader() client.Reader    { return s.client }
func (s *server) GetRESTMapper() meta.RESTMapper { return s.client.RESTMapper() }
func (*server) GetScheme() *runtime.Scheme       { return scheme }

func (s *server) with(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn()
}

func (s *server) get(name string) (obj *widget) {
	s.with(func() { obj = s.objects[name] })
	return obj
}

// change stores an edited copy, as another writer would.
func (s *server) change(name string, edit func(*widget)) (obj *widget) {
	s.with(func() {
		obj = s.objects[name].DeepCopy()
		if obj == nil {
			obj = &widget{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name)}}
			obj.SetGroupVersionKind(gvk)
		}
		edit(obj)
		s.storeLocked(obj)
	})
	return obj
}

func (s *server) storeLocked(obj *widget) {
	s.version++
	obj.ResourceVersion, s.objects[obj.Name] = strconv.Itoa(s.version), obj
	if obj.DeletionTimestamp != nil && len(obj.Finalizers) == 0 {
		delete(s.objects, obj.Name)
	}
}

func respond(code int, body any) *http.Response {
	recorder := httptest.NewRecorder()
	recorder.Header().Set("Content-Type", "application/json")
	if code == http.StatusTooManyRequests {
		recorder.Header().Set("Retry-After", "1")
	}
	recorder.WriteHeader(code)
	must(recorder.Write(must(json.Marshal(body))))
	return recorder.Result()
}

func failure(code int, message string) *http.Response {
	return respond(code, metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusFailure, Code: int32(code), Message: message})
}

func (s *server) RoundTrip(r *http.Request) (*http.Response, error) {
	if trace := httptrace.ContextClientTrace(r.Context()); trace != nil && trace.GetConn != nil {
		trace.GetConn(r.URL.Host)
	}
	switch {
	case r.Method == http.MethodPatch:
		return s.servePatch(r)
	case strings.HasPrefix(r.URL.Path, "/openapi"):
		return failure(http.StatusNotFound, ""), nil
	case !strings.HasSuffix(r.URL.Path, "/widgets"):
		return respond(http.StatusOK, metav1.APIResourceList{APIResources: []metav1.APIResource{{Name: "widgets/status"}}}), nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lists++
	list := &testapi.WidgetList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(s.version)}}
	list.SetGroupVersionKind(testapi.GroupVersion.WithKind("WidgetList"))
	if obj := s.objects[strings.TrimPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name=")]; obj != nil {
		list.Items = append(list.Items, *obj)
	}
	return respond(http.StatusOK, list), nil
}

func (s *server) servePatch(r *http.Request) (*http.Response, error) {
	body := must(io.ReadAll(r.Body))
	target, toStatus := strings.CutSuffix(r.URL.Path, "/status")
	var f fault
	s.with(func() {
		s.patches, s.underWay, s.mostOpen = s.patches+1, s.underWay+1, max(s.mostOpen, s.underWay+1)
		if s.inject != nil {
			f = s.inject(toStatus, string(body))
		}
	})
	defer s.with(func() { s.underWay-- })
	if !backoff.Sleep(r.Context(), f.delay+time.Millisecond) {
		return nil, r.Context().Err()
	}
	if f.code != 0 {
		return failure(f.code, f.message), nil
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	old, obj := s.objects[path.Base(target)], &widget{}
	if old == nil {
		return failure(http.StatusNotFound, ""), nil
	}
	apply := func(document []byte) ([]byte, error) { return jsonpatch.MergePatch(document, body) }
	if r.Header.Get("Content-Type") == string(types.JSONPatchType) {
		apply = must(jsonpatch.DecodePatch(body)).Apply
	}
	if data, err := apply(must(json.Marshal(old))); err != nil || json.Unmarshal(data, obj) != nil {
		return failure(http.StatusUnprocessableEntity, ""), nil
	}
	if obj.ResourceVersion != old.ResourceVersion {
		return failure(http.StatusConflict, ""), nil
	}
	if s.mutate != nil {
		s.mutate(obj)
	}
	s.storeLocked(obj)
	if f.loseReply {
		return nil, io.ErrUnexpectedEOF
	}
	return respond(http.StatusOK, obj), nil
}

// rig is a Writer on a server, with the least that a caller must do.
type rig struct {
	*WithT
	*server
	writer *Writer[*widget]

	callerMu sync.Mutex
	goals    map[*Object[*widget]]Goal
	frozen   bool
	errs     []error
}

func simulate(t *testing.T, qps float32, runs int, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{config: &rest.Config{Host: "http://127.0.0.1", QPS: qps, Burst: 30}, objects: map[string]*widget{}}
		mapper := meta.NewDefaultRESTMapper(nil)
		mapper.Add(gvk, meta.RESTScopeNamespace)
		s.client = must(client.New(s.config, client.Options{HTTPClient: s.GetHTTPClient(), Scheme: scheme, Mapper: mapper}))
		r := &rig{WithT: NewWithT(t), server: s, goals: map[*Object[*widget]]Goal{}}

		ctx, cancel := context.WithCancel(term.WithOwner(t.Context(), rigOwner{rig: r}))
		dispatcher := NewDispatcher(NewKind(s, &widget{}, gvk), Options[*widget]{
			Finalizer: finalizer, RecordKey: recordKey, Runs: runs, Grace: grace,
			Matches: func(obj *widget) bool { return obj.Spec.Value == "" },
		})
		defer dispatcher.Stop()
		r.writer = dispatcher.NewWriter(ctx, r.notified)
		defer func() { cancel(); <-r.writer.Close() }()
		test(r)
	})
}

// rigOwner admits writes unless the rig is frozen.
type rigOwner struct {
	term.Owner
	rig *rig
}

func (o rigOwner) Join(context.Context, types.NamespacedName) (leave func(), ok bool) {
	o.rig.with(func() { ok = !o.rig.frozen })
	return func() {}, ok
}

func (r *rig) notified(o *Object[*widget], result Result[*widget]) {
	r.callerMu.Lock()
	defer r.callerMu.Unlock()
	o.Want(r.goals[o])
	if result.Err != nil {
		r.errs = append(r.errs, result.Err)
	}
}

func (r *rig) want(o *Object[*widget], goal Goal) State {
	r.callerMu.Lock()
	defer r.callerMu.Unlock()
	r.goals[o] = goal
	return o.Want(goal)
}

func (r *rig) failures() []error {
	r.callerMu.Lock()
	defer r.callerMu.Unlock()
	return r.errs
}

// track makes n objects that have the finalizer, named by their index.
func (r *rig) track(n int) (objects []*Object[*widget]) {
	for i := range n {
		objects = append(objects, r.writer.Track(r.change(fmt.Sprint(i), func(obj *widget) { obj.Finalizers = []string{finalizer} })))
	}
	return objects
}

// run waits as long as the writer says, and then edits the status.
func (r *rig) run(ctx context.Context, o *Object[*widget], edit func(*testapi.Status)) bool {
	r.callerMu.Lock()
	for relief := o.Backpressure(); relief != nil || ctx.Err() != nil; relief = o.Backpressure() {
		r.callerMu.Unlock()
		select {
		case <-relief:
		case <-time.After(BackpressurePoll):
		case <-ctx.Done():
			return false
		}
		r.callerMu.Lock()
	}
	view, kind := o.BeginRun(), r.writer.kind
	r.callerMu.Unlock()

	obj := must(kind.WithEdits(view.Object.DeepCopy(), view))
	before := must(kind.statusOf(obj))
	edit(&obj.Status)
	o.EndRun(statusedit.Diff(before, must(kind.statusOf(obj))))
	return true
}

// runAll runs each object once, and returns a function that ends that and says how many ran.
func (r *rig) runAll(objects []*Object[*widget]) (stop func() int) {
	ctx, cancel := context.WithCancel(context.Background())
	todo, done := make(chan *Object[*widget], len(objects)), make(chan bool, len(objects))
	for _, o := range objects {
		todo <- o
	}
	close(todo)
	var workers sync.WaitGroup
	for range r.writer.opts.Runs {
		workers.Go(func() {
			for o := range todo {
				if !r.run(ctx, o, func(status *testapi.Status) { time.Sleep(10 * time.Millisecond); status.Count++ }) {
					return
				}
				done <- true
			}
		})
	}
	return func() int { cancel(); workers.Wait(); return len(done) }
}

// landed counts the objects whose status is stored.
func (r *rig) landed() (n int) {
	r.with(func() {
		for obj := range maps.Values(r.objects) {
			n += int(min(obj.Status.Count, 1))
		}
	})
	return n
}

func (r *rig) setFault(inject func(toStatus bool, body string) fault) {
	r.with(func() { r.inject = inject })
}

func onStatus(f fault) func(bool, string) fault {
	return func(toStatus bool, _ string) fault {
		if toStatus {
			return f
		}
		return fault{}
	}
}

func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func increment(status *testapi.Status) { status.Count++ }
