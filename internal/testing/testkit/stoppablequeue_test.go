package testkit

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func TestTheQueueStopsWhileItsWorkersAreBusy(t *testing.T) {
	for round := range 100 {
		queue := NewStoppableQueue("")
		var workers sync.WaitGroup
		for i := range 16 {
			queue.Add(reconcile.Request{NamespacedName: types.NamespacedName{Namespace: "default", Name: strconv.Itoa(i)}})
			workers.Go(func() {
				for req, shutDown := queue.Get(); !shutDown; req, shutDown = queue.Get() {
					queue.Add(req)
					queue.Done(req)
				}
			})
		}
		time.Sleep(time.Millisecond)

		stopped := make(chan struct{})
		go func() {
			queue.ShutDown()
			workers.Wait()
			close(stopped)
		}()
		select {
		case <-stopped:
		case <-time.After(10 * time.Second):
			t.Fatalf("the workers did not stop in round %d", round)
		}
	}
}
