package fanout

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/memapi"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// fixture is a running Stream of Pods.
type fixture struct {
	*WithT
	server *memapi.Server
	stream *Stream
	// onList, if set, is called when the server has made a list, before the client has it.
	onList func()
}

func inBubble(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{WithT: NewWithT(t), server: memapi.New()}
		running := listwatch.NewGroup(time.Minute)
		pods, err := listwatch.NewClient(f.server.Config(),
			client.Options{HTTPClient: &http.Client{Transport: f}, Mapper: memapi.Mapper()})
		f.Expect(err).NotTo(HaveOccurred())
		f.stream = New(Config{
			Watch: listwatch.Config{Client: pods, Example: &corev1.Pod{}},
			Group: running, Joins: NewJoinLimiter(),
		})
		ctx, cancel := context.WithCancel(t.Context())
		running.Go(func() { f.stream.Run(ctx) })
		defer running.Wait(t.Context())
		defer cancel()
		settle()
		test(f)
	})
}

func (f *fixture) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := f.server.RoundTrip(r)
	if !r.URL.Query().Has("watch") && f.onList != nil {
		f.onList()
	}
	return response, err
}

func (f *fixture) put(namespace, name string) {
	f.server.Put("pods", memapi.Object{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}})
}

func (f *fixture) subscribe(namespace string) *sink {
	s := &sink{}
	f.stream.Subscribe(namespace, s).Start(context.Background())
	return s
}

func settle() {
	time.Sleep(10 * time.Second)
	synctest.Wait()
}

// sink notes what it is given.
type sink struct{ calls []string }

func (s *sink) Replace(objects []client.Object, _ bool) error {
	for _, obj := range objects {
		s.calls = append(s.calls, "listed "+obj.GetName())
	}
	return nil
}

func (s *sink) Put(obj client.Object) error {
	s.calls = append(s.calls, "put "+obj.GetName())
	return nil
}

func (s *sink) Remove(obj client.Object) error {
	s.calls = append(s.calls, "removed "+obj.GetName())
	return nil
}

func (*sink) Report(error) {}

func TestEventsThatOvertakeAJoiningListAreMergedIntoIt(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.put("a", "other")
		f.put("b", "kept")
		f.put("b", "deleted")
		a := f.subscribe("a")
		settle()

		f.onList = func() {
			f.server.Delete("pods", "b", "deleted")
			f.put("b", "created")
			time.Sleep(time.Second)
		}
		lists := f.server.Count("list")
		b := f.subscribe("b")
		settle()
		f.put("b", "later")
		f.put("unwatched", "dropped")
		settle()

		f.Expect(b.calls).To(ConsistOf("listed kept", "listed created", "put later"))
		f.Expect(a.calls).To(ConsistOf("listed other"))
		f.Expect(f.server.Count("list")).To(Equal(lists + 1))
		f.Expect(f.server.Count("watch")).To(Equal(1))
	})
}

func TestABatchOfNamespacesSharesAList(t *testing.T) {
	inBubble(t, func(f *fixture) {
		sinks := make([]*sink, 1000)
		for i := range sinks {
			f.put("team-"+strconv.Itoa(i), "pod-"+strconv.Itoa(i))
		}
		settle()
		f.stream.config.Joins.ReserveN(time.Now(), joinsAtOnce) // so that all are queued before the first is served
		lists := f.server.Count("list")
		for i := range sinks {
			sinks[i] = f.subscribe("team-" + strconv.Itoa(i))
		}
		settle()
		for i, s := range sinks {
			f.Expect(s.calls).To(ConsistOf("listed pod-" + strconv.Itoa(i)))
		}
		f.Expect(f.server.Count("list")).To(Equal(lists + 1))
	})
}
