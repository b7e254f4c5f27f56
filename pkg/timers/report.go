package timers

import (
	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/pkg/timers/internal/ledger"
	"github.com/tenure-operator/tenure/pkg/timers/internal/reporter"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
)

const reportingController = "tenure.dev/timers"

// recordFailureLocked counts and reports a run's error, and plans the retry or parks the task.
func (s *scheduler[T]) recordFailureLocked(r *run[T], f *task.Failure, now instant) {
	change := r.task.RunFailed(&s.policy, f, r.scheduled, r.outdated, now)
	s.ledger.RunFailed(r.obj, f, r.attempt, r.task.Parked())
	s.ledger.HealthChanged(r.task.obj, change)
}

func (s *scheduler[T]) recordSuccessLocked(t *taskEntry[T]) {
	s.ledger.HealthChanged(t.obj, t.RunSucceeded())
}

func (s *scheduler[T]) setScheduleErrorLocked(t *taskEntry[T], err error) {
	known := t.HasScheduleError()
	if err == nil && !known {
		return
	}
	if err != nil {
		s.ledger.ScheduleFailed(t.obj, err, known)
	}
	s.ledger.HealthChanged(t.obj, t.SetScheduleError(err))
}

func (s *scheduler[T]) setWriteErrorLocked(t *taskEntry[T], err error) {
	if t.Live() {
		s.ledger.HealthChanged(t.obj, t.SetWriteError(err))
	}
}

// reportStuckLocked reports a run that has not returned, once.
func (s *scheduler[T]) reportStuckLocked(r *run[T], err error) {
	if r.stuck {
		return
	}
	r.stuck = true
	s.ledger.RunStuck(r.obj, err)
}

func (e *engine[T]) newBook(held func(types.NamespacedName) bool) *ledger.Book {
	return ledger.NewBook(e.metrics, reporter.New(reporter.Options{
		Name: e.opts.Name, Type: e.cache.TypeMeta(), Budget: e.siblings.Budget(), Recorder: e.recorder, MayRecord: held,
		Logger: func(obj metav1.Object) logr.Logger {
			return e.log.WithValues(objectKeys(e.gvk.Kind, obj)...)
		},
	}))
}
