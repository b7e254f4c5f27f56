package redeliver

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
)

type read struct{ works *atomic.Bool }

func (r read) Recovered() bool { return r.works.Load() }

func version(n int) *metav1.ObjectMeta {
	return &metav1.ObjectMeta{Namespace: "team", Name: "a", Generation: int64(n)}
}

func TestEventsWithAFailedReadAreSummedUpAndDeliveredOnceItRecovers(t *testing.T) {
	for name, test := range map[string]struct {
		events func(*Handler)
		want   []string
	}{
		"an add and updates":  {func(h *Handler) { h.OnAdd(version(1), true); h.OnUpdate(version(1), version(2)) }, []string{"add 2"}},
		"updates":             {func(h *Handler) { h.OnUpdate(version(1), version(2)); h.OnUpdate(version(2), version(3)) }, []string{"update 1 3"}},
		"a deletion":          {func(h *Handler) { h.OnUpdate(version(1), version(2)); h.OnDelete(version(2)) }, []string{"delete 2"}},
		"a namesake":          {func(h *Handler) { h.OnDelete(version(2)); h.OnAdd(version(1), false) }, []string{"delete 2", "add 1"}},
		"a dropped namespace": {func(h *Handler) { h.OnAdd(version(1), false); h.Forget("team", func() {}) }, nil},
		"a removed handler":   {func(h *Handler) { h.OnAdd(version(1), false); h.Remove() }, nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			tracker, list := &Tracker{Go: func(fn func()) { go fn() }}, read{&atomic.Bool{}}
			var heard []string
			handle := func(event string, objects ...any) {
				if !list.Recovered() {
					tracker.OnReadFailed(t.Context(), list)
					return
				}
				for _, obj := range objects {
					event += fmt.Sprint(" ", obj.(*metav1.ObjectMeta).Generation)
				}
				heard = append(heard, event)
			}
			test.events(tracker.Wrap(toolscache.ResourceEventHandlerFuncs{
				AddFunc:    func(obj any) { handle("add", obj) },
				UpdateFunc: func(old, obj any) { handle("update", old, obj) },
				DeleteFunc: func(obj any) { handle("delete", obj) },
			}))
			time.Sleep(time.Minute)
			list.works.Store(true)
			time.Sleep(time.Minute)
			synctest.Wait()
			NewWithT(t).Expect(heard).To(Equal(test.want), name)
		})
	}
}
