package timers_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/pkg/timers/internal/feed"
)

var errForbidden = apierrors.NewForbidden(testapi.Widgets, "a", errBroken)

// frozenServer has one object, which no patch changes, and forbids whatever a status write needs.
// It lets retries run on synthetic time.
type frozenServer struct {
	client.Client
	obj      *widget
	failure  atomic.Pointer[error]
	requests atomic.Int64
}

func (f *frozenServer) answer() error {
	f.requests.Add(1)
	time.Sleep(10 * time.Millisecond)
	if err := f.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (f *frozenServer) fail(err error) { f.failure.Store(&err) }

func (f *frozenServer) Patch(_ context.Context, obj client.Object, _ client.Patch, _ ...client.PatchOption) error {
	f.obj.DeepCopyInto(obj.(*widget))
	return f.answer()
}

func (f *frozenServer) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	widgets, ok := list.(*testapi.WidgetList)
	if !ok {
		return errForbidden
	}
	widgets.Items = []widget{*f.obj.DeepCopy()}
	return f.answer()
}

type forbiddenMapper struct{ meta.RESTMapper }

func (forbiddenMapper) RESTMapping(schema.GroupKind, ...string) (*meta.RESTMapping, error) {
	return nil, errForbidden
}

type managerWithServer struct {
	manager.Manager
	server *frozenServer
}

func (m managerWithServer) GetClient() client.Client     { return m.server }
func (m managerWithServer) GetAPIReader() client.Reader  { return m.server }
func (managerWithServer) GetRESTMapper() meta.RESTMapper { return forbiddenMapper{} }

func (w *world) serve() *frozenServer {
	server := &frozenServer{obj: w.store.objects["a"]}
	w.mgr.Manager = managerWithServer{Manager: w.mgr.Manager, server: server}
	return server
}

// That is what a dry-run client does, and a webhook that rewrites finalizers.
func TestAFinalizerWriteThatIsAcceptedAndIgnoredBacksOff(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		server := w.serve()
		timer := w.timer(options{Schedule: timers.Every(day), Finalizer: finalizer}, nil)
		w.sleep(time.Minute)
		w.Expect(server.requests.Load()).To(BeNumerically("<", 40))
		w.Expect(must(timer.Task(key("a"))).LastError).To(MatchError(ContainSubstring("does not show")))
		w.Expect(w.calls.count()).To(BeZero())

		w.edit("a", heldBy(finalizer))
		w.sleep(time.Minute)
		w.Expect(w.calls.count()).To(Equal(1))
		w.Expect(timer.Status().Failing).To(BeZero())
	})
}

func TestWritesEndWhenTheirKindIsUninstalled(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a", heldBy(finalizer))
		server := w.serve()
		timer := w.timer(options{Schedule: timers.Every(day), Finalizer: finalizer}, nil)
		server.fail(apierrors.NewNotFound(testapi.Widgets, ""))
		w.remove("a")
		w.sleep(5 * time.Minute)
		w.Expect(server.requests.Load()).NotTo(BeZero())
		w.Expect(timer.Status().PendingWrites).To(BeZero())
	})
}

func TestAnObjectThatWasGivenUpOnRunsWhenItComesBack(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		w.serve()
		w.timer(options{Schedule: timers.Every(second), PatchStatus: true}, func(ctx context.Context, obj *widget) error {
			if w.calls.count() == 2 {
				time.Sleep(10 * time.Minute)
			}
			return count(ctx, obj)
		})
		w.sleep(second)
		w.notify(func(h toolscache.ResourceEventHandler) { h.(feed.Handler).OnNamespaceLeft("ns", seam.Deselected) })
		w.sleep(5 * time.Minute)
		w.Expect(w.logs.all()).To(ContainElement(ContainSubstring(`"givingUp"=true`)))

		w.notify(func(h toolscache.ResourceEventHandler) { h.OnAdd(w.store.objects["a"], false) })
		w.sleep(6 * time.Minute)
		w.Expect(w.calls.count()).To(BeNumerically(">", 2))
	})
}

func TestAFinalizerDoesNotWaitOutTheBackoffOfAStatus(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a", heldBy(finalizer))
		server := w.serve()
		w.timer(options{Schedule: timers.Every(day), PatchStatus: true, Finalizer: finalizer}, count)
		w.sleep(time.Minute)
		w.Expect(w.metric("status_write_errors_total")).To(BeNumerically(">", 5))
		w.Expect(server.requests.Load()).To(BeZero())
		w.edit("a", func(obj *widget) { obj.DeletionTimestamp = new(metav1.Now()) })
		w.Expect(server.requests.Load()).To(BeEquivalentTo(1))
	})
}
