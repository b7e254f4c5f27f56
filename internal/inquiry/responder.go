package inquiry

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/util/retry"

	"github.com/tenure-operator/tenure/internal/backoff"
)

const (
	// Lifetime is how long a replica leaves a question before it deletes it.
	Lifetime = time.Minute
	// A replica takes up this many questions a second, and deletes as many. One that would have to wait
	// longer than maxDelay gets no answer, so that a flood does not hold up those after it.
	perSecond, burst, maxDelay = 10, 20, time.Second
	// maxOpen is how many questions a replica keeps in mind.
	maxOpen = 1024
	// longestLookPause is how late an answer can be after its object has come to this replica.
	longestLookPause = 4 * time.Second

	requestTimeout = 10 * time.Second
	watchTimeout   = 30 * time.Minute
)

var errFlood = errors.New("too many questions are open")

// A Source answers for one timer, or returns false if this replica has nothing to say.
type Source func(context.Context, Question) (Answer, bool)

// Responders lets the timers of a manager share one watch for each namespace. The zero value is ready, and is
// safe for concurrent use.
type Responders struct {
	mu          sync.Mutex
	byNamespace map[string]*responder
}

type responder struct {
	leases             coordinationclient.LeaseInterface
	log                logr.Logger
	key                string
	answers, deletions *rate.Limiter
	stop               context.CancelFunc
	working            sync.WaitGroup

	// mu is that of the Responders.
	mu      *sync.Mutex
	sources map[*Source]struct{}
	open    map[types.UID]context.CancelFunc
}

// Serve has source answer the questions in a namespace, until ctx ends.
func (all *Responders) Serve(ctx context.Context, client coordinationclient.LeasesGetter, namespace string, log logr.Logger, source Source) {
	all.mu.Lock()
	r := all.byNamespace[namespace]
	if r == nil {
		life, stop := context.WithCancel(context.Background())
		r = &responder{
			leases: client.Leases(namespace), log: log.WithValues("namespace", namespace), key: answerPrefix + rand.Text(), stop: stop,
			answers: rate.NewLimiter(perSecond, burst), deletions: rate.NewLimiter(perSecond, burst),
			mu: &all.mu, sources: map[*Source]struct{}{}, open: map[types.UID]context.CancelFunc{},
		}
		if all.byNamespace == nil {
			all.byNamespace = map[string]*responder{}
		}
		all.byNamespace[namespace] = r
		r.working.Go(func() { r.run(life) })
	}
	r.sources[&source] = struct{}{}
	all.mu.Unlock()

	<-ctx.Done()

	all.mu.Lock()
	delete(r.sources, &source)
	isLast := len(r.sources) == 0
	if isLast {
		delete(all.byNamespace, namespace)
	}
	all.mu.Unlock()
	if isLast {
		r.stop()
		r.working.Wait()
	}
}

func (r *responder) run(ctx context.Context) {
	var reported bool
	for failures := 1; ; failures++ {
		began := time.Now()
		err := r.watch(ctx)
		if time.Since(began) > backoff.Standard.Max {
			failures = 1
		}
		pause := backoff.Standard.Jittered(failures)
		switch {
		case apierrors.IsForbidden(err):
			pause = backoff.Slow.Max
			if !reported {
				r.log.Info("Cannot answer `kubectl tenure explain`", "reason", err.Error(), "fix", "grant watch and delete on Leases in that namespace")
			}
			reported = true
		case errors.Is(err, errFlood):
			pause = Lifetime
		}
		if !backoff.Sleep(ctx, pause) {
			return
		}
	}
}

// watch needs no list, because a watch from version 0 begins with the Leases that exist.
func (r *responder) watch(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, watchTimeout+requestTimeout)
	defer cancel()
	watcher, err := r.leases.Watch(limited, metav1.ListOptions{
		LabelSelector: roleLabel + "=" + role, ResourceVersion: "0", TimeoutSeconds: new(int64(watchTimeout.Seconds())),
	})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		lease, ok := event.Object.(*coordinationv1.Lease)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		if err := r.observe(ctx, lease, event.Type); err != nil {
			return err
		}
	}
	return nil
}

func (r *responder) observe(ctx context.Context, lease *coordinationv1.Lease, event watch.EventType) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch end, known := r.open[lease.UID]; {
	case known && event == watch.Deleted:
		end()
	case known, event != watch.Added, lease.Labels[roleLabel] != role:
	case len(r.open) >= maxOpen:
		return errFlood
	default:
		r.beginLocked(ctx, lease)
	}
	return nil
}

// beginLocked keeps the Lease itself only while it answers, since that may be large.
func (r *responder) beginLocked(ctx context.Context, lease *coordinationv1.Lease) {
	ctx, end := context.WithCancel(ctx)
	name, uid, expires := lease.Name, lease.UID, time.Now().Add(Lifetime)
	r.open[uid] = end
	if q, ok := questionIn(lease); ok {
		r.working.Go(func() { r.answer(ctx, lease, q) })
	}
	r.working.Go(func() {
		defer end()
		if backoff.Sleep(ctx, time.Until(expires)) && r.deletions.Wait(ctx) == nil {
			remove(ctx, r.leases, name)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.open, uid)
	})
}

func (r *responder) answer(ctx context.Context, lease *coordinationv1.Lease, q Question) {
	soon, cancel := context.WithTimeout(ctx, maxDelay)
	defer cancel()
	if r.answers.Wait(soon) != nil {
		return
	}
	ctx, cancel = context.WithTimeout(ctx, Lifetime)
	defer cancel()
	// The question is put again while it is open, since the object or a shard may be on its way to this replica.
	for written, looks := 0, 1; ; looks++ {
		if answers := r.gather(ctx, q); extent(answers) > written && r.write(ctx, lease, answers) == nil {
			written = extent(answers)
		}
		if !backoff.Sleep(ctx, min(backoff.Standard.Delay(looks), longestLookPause)) {
			return
		}
	}
}

// extent grows when another timer answers, or one has counted more shards.
func extent(answers []Answer) int {
	total := len(answers)
	for _, answer := range answers {
		if answer.Counts != nil {
			total += answer.Counts.Shards
		}
	}
	return total
}

func (r *responder) gather(ctx context.Context, q Question) (answers []Answer) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	r.mu.Lock()
	sources := make([]Source, 0, len(r.sources))
	for source := range r.sources {
		sources = append(sources, *source)
	}
	r.mu.Unlock()
	for _, source := range sources {
		if answer, ok := source(ctx, q); ok {
			answers = append(answers, answer)
		}
	}
	return answers
}

// write updates, because not every Role for an election allows a patch. An update can create a Lease, but not
// with a UID, so a question that was deleted stays deleted.
func (r *responder) write(ctx context.Context, lease *coordinationv1.Lease, answers []Answer) error {
	text, err := json.Marshal(answers)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	name, attempts := lease.Name, 0
	pace := wait.Backoff{Steps: 5, Duration: 5 * time.Millisecond, Factor: 2, Jitter: 3} // all replicas may write at once
	return retry.RetryOnConflict(pace, func() (err error) {
		attempts++
		if attempts > 1 {
			lease, err = r.leases.Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return err
			}
		}
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, r.key, string(text))
		_, err = r.leases.Update(ctx, lease, metav1.UpdateOptions{})
		return err
	})
}
