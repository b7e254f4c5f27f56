package timers

import (
	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// objectKeys returns the keys and values that a controller's logger has, followed by more.
func (e *engine[T]) objectKeys(obj metav1.Object, more ...any) []any {
	keys := make([]any, 0, 6+len(more))
	keys = append(keys, e.gvk.Kind, klog.KObj(obj), "namespace", obj.GetNamespace(), "name", obj.GetName())
	return append(keys, more...)
}

// logger returns the timer's logger with the keys of the run's object.
func (r *run[T]) logger() logr.Logger {
	if r.scheduler.wrappedSink == nil {
		return r.scheduler.log // it discards everything
	}
	return r.scheduler.log.WithSink(runSink[T]{r})
}

// runSink adds an object's keys to each line as it is written. With zap, adding them beforehand through
// WithValues costs more than the rest of a run, even if the run logs nothing.
type runSink[T client.Object] struct {
	run *run[T]
}

var _ logr.CallDepthLogSink = runSink[client.Object]{}

func (runSink[T]) Init(logr.RuntimeInfo) {}

func (s runSink[T]) Enabled(level int) bool { return s.run.scheduler.wrappedSink.Enabled(level) }

func (s runSink[T]) Info(level int, message string, keysAndValues ...any) {
	s.run.scheduler.wrappedSink.Info(level, message, s.run.scheduler.objectKeys(s.run.obj, keysAndValues...)...)
}

func (s runSink[T]) Error(err error, message string, keysAndValues ...any) {
	s.run.scheduler.wrappedSink.Error(err, message, s.run.scheduler.objectKeys(s.run.obj, keysAndValues...)...)
}

func (s runSink[T]) WithValues(keysAndValues ...any) logr.LogSink {
	if len(keysAndValues) == 0 {
		return s // controller-runtime's log.FromContext always calls this
	}
	return s.with(keysAndValues...).GetSink()
}

func (s runSink[T]) WithName(name string) logr.LogSink { return s.with().WithName(name).GetSink() }

func (s runSink[T]) WithCallDepth(depth int) logr.LogSink {
	return s.with().WithCallDepth(depth).GetSink()
}

// with returns an ordinary logger that has the object's keys and these.
func (s runSink[T]) with(keysAndValues ...any) logr.Logger {
	return s.run.scheduler.log.WithValues(s.run.scheduler.objectKeys(s.run.obj, keysAndValues...)...)
}
