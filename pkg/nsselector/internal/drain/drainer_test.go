package drain

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/memapi"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/membership"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

func TestADrainerRunsOnlyWhileItsNamespaceIsLeaving(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			g        = NewWithT(t)
			server   = memapi.New()
			group    = listwatch.NewGroup(time.Minute)
			registry nscache.HoldRegistry
			made     *drainer
		)
		server.Put("namespaces", memapi.Object{ObjectMeta: metav1.ObjectMeta{Name: "a"}})
		server.Put("pods", memapi.Object{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "held", Finalizers: []string{"example.com/cleanup"}}})
		registry.Add(corev1.SchemeGroupVersion.WithKind("Pod"), "example.com/cleanup")
		api, err := listwatch.NewClient(server.Config(), client.Options{HTTPClient: &http.Client{Transport: server}, Mapper: memapi.Mapper()})
		g.Expect(err).NotTo(HaveOccurred())
		only := func(name string) *membership.Selection {
			chosen, err := membership.NewSelection([]string{name}, nil, false)
			g.Expect(err).NotTo(HaveOccurred())
			return chosen
		}

		set := membership.New(only("a"), membership.Config{Holds: &registry, Group: group, DrainLogPeriod: time.Minute})
		drains := New(Config{Set: set, Objects: api, ScopeOf: func(schema.GroupVersionKind) (listwatch.Scope, bool, error) {
			return listwatch.Scope{}, true, nil
		}})
		set.Start(t.Context(), nscache.New(nscache.Config{}), api, func(namespace *membership.Namespace) membership.Drainer {
			made = drains.NewDrainer(namespace).(*drainer)
			return made
		})
		<-set.Known()
		isRunningAfter := func(change func()) bool {
			change()
			time.Sleep(time.Minute)
			return made.running.Load()
		}

		g.Expect(isRunningAfter(func() {})).To(BeFalse())
		g.Expect(isRunningAfter(func() { set.Select(only("b")) })).To(BeTrue())
		g.Expect(set.Get("a").Status().Holders).To(ConsistOf(HaveField("Name", "held")), "only the live read can know of it")
		g.Expect(isRunningAfter(func() { set.Select(only("a")) })).To(BeFalse())

		server.Delete("pods", "a", "held")
		set.Select(only("b"))
		synctest.Wait()
		g.Expect(set.Names()).To(BeEmpty())
	})
}
