package listwatch

import (
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/memapi"
)

// fixture is a running ListWatcher of one namespace's Pods, and its Sink.
type fixture struct {
	*WithT
	server  *memapi.Server
	watcher *ListWatcher

	names   map[string]bool
	rewound bool
	failure error
}

func inBubble(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{WithT: NewWithT(t), server: memapi.New()}
		pods, err := NewClient(f.server.Config(), client.Options{HTTPClient: &http.Client{Transport: f.server}, Mapper: memapi.Mapper()})
		f.Expect(err).NotTo(HaveOccurred())
		f.watcher = NewGroup(time.Minute).New(Config{Client: pods, Example: &corev1.Pod{}, Namespace: "team", Sink: f})
		go f.watcher.Run(t.Context())
		f.create("first")
		test(f)
	})
}

func (f *fixture) Replace(objects []client.Object, rewound bool) error {
	f.names, f.rewound = map[string]bool{}, rewound
	for _, obj := range objects {
		f.names[obj.GetName()] = true
	}
	return nil
}

func (f *fixture) Put(obj client.Object) error {
	f.names[obj.GetName()] = true
	return nil
}

func (f *fixture) Remove(obj client.Object) error {
	delete(f.names, obj.GetName())
	return nil
}

func (f *fixture) Report(err error) { f.failure = err }

func (f *fixture) create(name string) {
	f.server.Put("pods", memapi.Object{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name}})
	settle()
}

func settle() {
	time.Sleep(time.Minute)
	synctest.Wait()
}

func TestAWatchThatEndsIsResumedWithNoEventLost(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.server.EndWatches()
		f.server.Delete("pods", "team", "first")
		f.create("second")
		f.Expect(f.names).To(Equal(map[string]bool{"second": true}))
		f.Expect(f.server.Count("watch")).To(Equal(2))
		f.Expect(f.failure).To(Succeed())
	})
}

func TestARestoreOfEtcdIsNoticed(t *testing.T) {
	inBubble(t, func(f *fixture) {
		restore := f.server.Backup()
		f.create("lost")
		f.Expect(f.names).To(HaveKey("lost"))
		restore()
		settle()
		f.Expect(f.names).To(Equal(map[string]bool{"first": true}))
		f.Expect(f.rewound).To(BeTrue())
	})
}

func TestARefusalIsReportedUntilAWatchOpensAgain(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.server.Intercept(func(memapi.Request, *http.Request) error {
			return apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no"))
		})
		f.server.EndWatches()
		f.create("second")
		f.Expect(f.failure).To(Satisfy(apierrors.IsForbidden))
		f.Expect(f.watcher.IsOpen()).To(BeFalse())
		f.Expect(f.names).To(HaveLen(1))

		f.server.Intercept(nil)
		settle()
		f.Expect(f.failure).To(Succeed())
		f.Expect(f.watcher.IsOpen()).To(BeTrue())
		f.Expect(f.names).To(HaveLen(2))
	})
}
