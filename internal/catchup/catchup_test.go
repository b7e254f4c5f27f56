package catchup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"go.uber.org/goleak"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var widgets = schema.GroupResource{Group: "example.com", Resource: "widgets"}

// write is one step of a server's history. Its version is its place in that, from 2.
type write struct {
	namespace, name string
	deletes         bool
}

// replay is a view that has got as far as one version of a history.
type replay struct {
	history   []write
	namespace string

	mu                         sync.Mutex
	reached                    int
	listErr                    error
	lists, rewatches, isolated int
}

func (r *replay) Scope() Scope { return Scope{widgets, r.namespace} }
func (*replay) Synced() bool   { return true }
func (*replay) Stopped() bool  { return false }

func (r *replay) with(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *replay) Rewatch() { r.with(func() { r.rewatches++ }) }

func (r *replay) Version() (text string) {
	r.with(func() { text = strconv.Itoa(r.reached) })
	return text
}

func (r *replay) Objects() (objects []client.Object) {
	r.with(func() { objects = objectsOf(r.stateAt(r.reached)) })
	return objects
}

func (r *replay) List(context.Context) (_ runtime.Object, err error) {
	r.with(func() { r.lists, err = r.lists+1, r.listErr })
	list := &metav1.PartialObjectMetadataList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(len(r.history) + 1)}}
	for _, obj := range r.stateAt(len(r.history) + 1) {
		list.Items = append(list.Items, *obj)
	}
	return list, err
}

func (r *replay) stateAt(version int) []*metav1.PartialObjectMetadata {
	state := map[string]*metav1.PartialObjectMetadata{}
	for i, w := range r.history[:version-1] {
		switch key := w.namespace + "/" + w.name; {
		case r.namespace != "" && r.namespace != w.namespace:
		case w.deletes:
			delete(state, key)
		default:
			state[key] = &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: w.name, ResourceVersion: strconv.Itoa(i + 2)}}
		}
	}
	return slices.Collect(maps.Values(state))
}

// shows reports whether the view has reached the version, or holds the same objects as it would there.
func (r *replay) shows(version int) bool {
	same, _ := ConsistOf(r.stateAt(version)).Match(r.stateAt(r.reached))
	return r.reached >= version || same
}

type isolatable struct{ *replay }

func (r isolatable) Isolate() { r.with(func() { r.isolated++ }) }

// Two of these share a bucket.
var namespaces = []string{"a", "b", "n33"}

func drawHistory(t *rapid.T) []write {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) write {
		return write{rapid.SampledFrom(namespaces).Draw(t, "namespace"), rapid.SampledFrom([]string{"x", "y"}).Draw(t, "name"), rapid.Bool().Draw(t, "deletes")}
	}), 1, 12).Draw(t, "history")
}

func drawViews(t *rapid.T, history []write, scopes []string) (views []View) {
	for _, namespace := range scopes {
		views = append(views, &replay{history: history, namespace: namespace, reached: rapid.IntRange(1, len(history)+1).Draw(t, "reached")})
	}
	return views
}

func TestAViewPassesAMarkOnlyIfItShowsAllThatTheHolderKnew(t *testing.T) {
	NewWithT(t).Expect(keyOf(Scope{widgets, namespaces[0]})).To(Equal(keyOf(Scope{widgets, namespaces[2]})))
	rapid.Check(t, func(t *rapid.T) {
		history := drawHistory(t)
		scopes := rapid.SampledFrom([][]string{{""}, namespaces}).Draw(t, "scopes")
		holders, successors := drawViews(t, history, scopes), drawViews(t, history, scopes)
		replied := map[Scope]version{}
		for i, w := range history {
			if rapid.IntRange(0, 3).Draw(t, "whose") == 0 {
				replied[Scope{widgets, w.namespace}] = version(i + 2)
			}
		}

		for _, check := range decodeMarks(newMarks(holders, replied).encode()).checks(successors) {
			for _, passed := range check.passed() {
				view := passed.(*replay)
				known := holders[slices.Index(scopes, view.namespace)].(*replay).reached
				for scope, v := range replied {
					if view.namespace == "" || view.namespace == scope.Namespace {
						known = max(known, int(v))
					}
				}
				if !view.shows(known) {
					t.Fatalf("the view of %q passed at %d, but the holder knew of %d", view.namespace, view.reached, known)
				}
			}
		}
	})
}

func TestAViewMatchesAListExactlyIfItShowsTheNewestState(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		history := drawHistory(t)
		view := drawViews(t, history, []string{rapid.SampledFrom([]string{"", "a"}).Draw(t, "scope")})[0].(*replay)
		listed, err := listView(context.Background(), view)
		NewWithT(t).Expect(err).To(Succeed())
		for ; view.reached <= len(history)+1; view.reached++ {
			if want := view.shows(len(history) + 1); listed.shownBy(view) != want {
				t.Fatalf("at %d, shownBy is not %t", view.reached, want)
			} else if want {
				return
			}
		}
	})
}

func TestMarksKeepTheirStoredFormat(t *testing.T) {
	history := []write{{"a", "x", false}, {"b", "y", false}}
	views := []View{&replay{history: history, reached: 2}, &replay{history: history, namespace: "a", reached: 3}}
	NewWithT(t).Expect(newMarks(views, map[Scope]version{{widgets, "b"}: 3}).encode()).To(MatchJSON(
		`{"widgets.example.com": {"*": {"version": "3"}, "11": {"version": "3", "digest": "11588589105851440295"}}}`))
}

func TestMarksThatCannotBeReadAreNone(t *testing.T) {
	view := &replay{reached: 1}
	for _, text := range []string{"", "[]", `{"widgets.example.com": {"*": {"version": 1}}}`, `{"widgets.example.com": {"*": {}}}`} {
		for _, check := range decodeMarks(text).checks([]View{view}) {
			NewWithT(t).Expect(check.passed()).To(BeEmpty(), text)
		}
	}
}

// waiting is a Wait on simulated time.
type waiting struct {
	result chan error

	mu   sync.Mutex
	last Progress
}

const patience = 15 * time.Second

func startWaiting(t *testing.T, marks string, views ...View) *waiting {
	w, tracker := &waiting{result: make(chan error, 1)}, &Tracker{}
	tracker.Adopt(func() []View { return views })
	go func() {
		w.result <- tracker.Wait(t.Context(), WaitOptions{Marks: marks, Patience: patience, OnList: func(error) {}, OnProgress: func(progress Progress) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.last = progress
		}})
	}()
	return w
}

func (w *waiting) after(d time.Duration) Progress {
	time.Sleep(d)
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.last
}

func TestAWaitStallsAfterItsPatienceAndEndsWhenTheWatchCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		view := &replay{history: []write{{"a", "x", false}}, reached: 1}
		w := startWaiting(t, "", view)
		g.Expect(w.after(patience - time.Second)).To(Equal(Progress{Reason: "the watch of widgets.example.com is behind"}))
		g.Expect(w.after(2 * time.Second).Stalled).To(BeTrue())
		w.after(time.Minute)
		view.with(func() { view.reached = 2 })
		w.after(time.Second)
		g.Expect(w.result).To(Receive(Succeed()))
		g.Expect([]int{view.lists, view.rewatches}).To(Equal([]int{1, 1}))
	})
}

func TestAFailingListIsRetriedAtABoundedRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		view := &replay{reached: 1, listErr: errors.New("down")}
		w := startWaiting(t, "", view)
		g.Expect(w.after(time.Minute)).To(Equal(Progress{Reason: "cannot list widgets.example.com", Err: view.listErr, Stalled: true}))
		view.with(func() { view.listErr = nil })
		w.after(2 * listRetry.Max)
		g.Expect(w.result).To(Receive(Succeed()))
		g.Expect(view.lists).To(BeNumerically("<=", 7+time.Minute/(listRetry.Max/2)))
	})
}

func TestOneNamespaceOfManyFailsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		history := []write{{"silent", "x", false}}
		good, silent := &replay{history: history, namespace: "good", reached: 1}, &replay{history: history, namespace: "silent", reached: 1}
		refused := &replay{namespace: "refused", reached: 1, listErr: apierrors.NewForbidden(widgets, "", errors.New("no"))}
		w := startWaiting(t, "", isolatable{good}, isolatable{silent}, isolatable{refused})
		g.Expect(w.after(patience + time.Second).Stalled).To(BeFalse())
		g.Expect(w.result).To(Receive(Succeed()))
		g.Expect([]int{good.isolated, silent.isolated, refused.isolated}).To(Equal([]int{0, 1, 1}))
	})
}

func TestThousandsOfQuietNamespacesPassWithoutAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		history := []write{{"team-1", "x", false}, {"elsewhere", "y", false}}
		var holders, successors []View
		for i := range 5000 {
			holders = append(holders, &replay{history: history, namespace: fmt.Sprint("team-", i), reached: 3})
			successors = append(successors, &replay{history: history, namespace: fmt.Sprint("team-", i), reached: 2})
		}
		marks := newMarks(holders, nil).encode()
		g.Expect(len(marks)).To(BeNumerically("<", 1024))
		w := startWaiting(t, marks, successors...)
		w.after(0)
		g.Expect(w.result).To(Receive(Succeed()))
		g.Expect(slices.ContainsFunc(successors, func(v View) bool { return v.(*replay).lists > 0 })).To(BeFalse())
	})
}

func TestURLsNameTheirTargets(t *testing.T) {
	pods, namespaces := schema.GroupResource{Resource: "pods"}, schema.GroupResource{Resource: "namespaces"}
	for text, want := range map[string]target{
		"/api/v1/pods?watch=true":                                  {Scope: Scope{pods, ""}, watch: true},
		"/api/v1/namespaces/api/pods/p/status?dryRun=All":          {Scope: Scope{pods, "api"}, name: "p", subresource: "status", dryRun: true},
		"/k8s/clusters/c/apis/example.com/v1/namespaces/a/widgets": {Scope: Scope{widgets, "a"}},
		"/api/v1/namespaces/a":                                     {Scope: Scope{namespaces, ""}, name: "a"},
		"/api/v1/namespaces/a/finalize":                            {Scope: Scope{namespaces, ""}, name: "a", subresource: "finalize"},
		"/apis/example.com/v1":                                     {},
		"/apis":                                                    {},
		"/version":                                                 {},
	} {
		u, err := url.Parse(text)
		NewWithT(t).Expect(err).To(Succeed())
		got, ok := parseTarget(u)
		NewWithT(t).Expect(ok).To(Equal(want != target{}), text)
		if want.apiVersion = "v1"; ok {
			NewWithT(t).Expect(got).To(Equal(want), text)
		}
	}
}
