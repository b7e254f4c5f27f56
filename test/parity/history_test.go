package parity

import (
	"context"
	"fmt"
	"slices"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/test/naive"
)

// history follows a namespace through an administrator's watches, so that harm which is later undone
// still counts.
type history struct {
	mu sync.Mutex
	// children counts those ever created for each parent, less those that the spec deleted.
	children map[types.UID]int
	held     map[types.UID]bool
	gone     map[types.UID]bool
	problems []string
}

func watchHistory(namespace string) *history {
	h := &history{children: map[types.UID]int{}, held: map[types.UID]bool{}, gone: map[types.UID]bool{}}
	ctx, cancel := context.WithCancel(context.Background())
	var following sync.WaitGroup
	DeferCleanup(func() {
		cancel()
		following.Wait()
	})
	for _, list := range []client.ObjectList{&testapi.WidgetList{}, &testapi.GadgetList{}} {
		// The namespace is new, so any version will do, and the server need not wait for the newest.
		watcher := must(admin.Watch(ctx, list, &client.ListOptions{Namespace: namespace, Raw: &metav1.ListOptions{ResourceVersion: "0"}}))
		following.Go(func() {
			defer watcher.Stop()
			for event := range watcher.ResultChan() {
				h.add(event)
			}
		})
	}
	return h
}

func (h *history) add(event watch.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch obj := event.Object.(type) {
	case *testapi.Gadget:
		if event.Type != watch.Added {
			return
		}
		parent := metav1.GetControllerOf(obj)
		h.children[parent.UID]++
		if h.children[parent.UID] > 1 {
			h.problems = append(h.problems, fmt.Sprintf("%s made a second child for %s", obj.Annotations[naive.MakerAnnotation], parent.Name))
		}
	case *testapi.Widget:
		held := slices.Contains(obj.Finalizers, naive.Finalizer)
		if h.held[obj.UID] && !held && obj.DeletionTimestamp == nil && served.AsSelector().Matches(labels.Set(obj.Labels)) {
			h.problems = append(h.problems, obj.Name+" lost its finalizer")
		}
		h.held[obj.UID], h.gone[obj.UID] = held, event.Type == watch.Deleted
	}
}

// allowReplacement is called before the spec deletes a child.
func (h *history) allowReplacement(parent types.UID) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.children[parent]--
}

// sawEndOf reports whether both watches have come as far as this parent: its child, and its deletion.
func (h *history) sawEndOf(parent types.UID) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.children[parent] > 0 && h.gone[parent]
}

func (h *history) harm() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.problems)
}
