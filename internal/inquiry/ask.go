package inquiry

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// Ask returns the answers once they are enough, or when the replicas have had their time. That is longer than
// patience by what a slow server takes.
func Ask(ctx context.Context, leases coordinationclient.LeaseInterface, q Question, patience time.Duration, enough func([]Answer) bool) ([]Answer, error) {
	// An interruption must not lose the name of a Lease that is being made.
	lasting, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	began := time.Now()
	lease, err := leases.Create(lasting, q.lease(), metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	defer remove(context.WithoutCancel(ctx), leases, lease.Name)

	// The question and its answer take about four more trips.
	limited, cancel := context.WithTimeout(ctx, patience+4*time.Since(began))
	defer cancel()
	for failures := 1; ; failures++ {
		lease, err = await(limited, leases, lease, enough)
		switch answers := answersIn(lease); {
		case enough(answers):
			return answers, nil
		case limited.Err() != nil:
			return answers, ctx.Err()
		case apierrors.IsForbidden(err), !backoff.Sleep(limited, backoff.Quick.Jittered(failures)):
			return answers, err
		}
	}
}

// await returns the newest state of the Lease when it has enough answers, or when the watch ends.
func await(ctx context.Context, leases coordinationclient.LeaseInterface, lease *coordinationv1.Lease, enough func([]Answer) bool) (*coordinationv1.Lease, error) {
	watcher, err := leases.Watch(ctx, metav1.SingleObject(lease.ObjectMeta))
	if err != nil {
		return lease, err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			return lease, apierrors.FromObject(event.Object)
		}
		if newer, ok := event.Object.(*coordinationv1.Lease); ok {
			lease = newer
		}
		if enough(answersIn(lease)) {
			break
		}
	}
	return lease, nil
}

// remove may fail, since the asker and every replica try it.
func remove(ctx context.Context, leases coordinationclient.LeaseInterface, name string) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_ = leases.Delete(ctx, name, metav1.DeleteOptions{})
}
