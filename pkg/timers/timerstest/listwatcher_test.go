package timerstest

import (
	"testing"
	"testing/synctest"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
)

func TestAStopWithAnEventUnderWayEndsTheWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, c := NewWithT(t), fake.NewClientBuilder().Build()
		source := &listWatcher{client: c, like: &corev1.ConfigMap{}}
		g.Expect(source.List(metav1.ListOptions{})).Error().To(Succeed())
		events, err := source.Watch(metav1.ListOptions{})
		g.Expect(err).To(Succeed())
		g.Expect(c.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "a"}})).To(Succeed())
		synctest.Wait()

		events.Stop()
		g.Expect(events.ResultChan()).To(BeClosed())
	})
}
