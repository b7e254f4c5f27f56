package timers

import (
	"slices"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// objectKeys returns the keys and values that a controller's logger has, followed by more.
func objectKeys(kind string, obj metav1.Object, more ...any) []any {
	keys := make([]any, 0, 6+len(more))
	keys = append(keys, kind, klog.KObj(obj), "namespace", obj.GetNamespace(), "name", obj.GetName())
	return append(keys, more...)
}

// logger returns the manager's logger with the keys of the run, its timer and its object.
func (c *runContext[T]) logger() logr.Logger {
	if c.factory.sink == nil {
		return c.factory.log
	}
	return c.factory.log.WithSink(objectSink[T]{c})
}

// objectSink adds an object's keys to each line as it is written. With zap, adding them beforehand through
// WithValues costs more than the rest of a run, even if the run logs nothing.
type objectSink[T client.Object] struct {
	ctx *runContext[T]
}

var _ logr.CallDepthLogSink = objectSink[client.Object]{}

func (objectSink[T]) Init(logr.RuntimeInfo) {}

func (s objectSink[T]) Enabled(level int) bool { return s.ctx.factory.sink.Enabled(level) }

func (s objectSink[T]) Info(level int, message string, keysAndValues ...any) {
	s.ctx.factory.sink.Info(level, message, s.keys(keysAndValues)...)
}

func (s objectSink[T]) Error(err error, message string, keysAndValues ...any) {
	s.ctx.factory.sink.Error(err, message, s.keys(keysAndValues)...)
}

func (s objectSink[T]) WithValues(keysAndValues ...any) logr.LogSink {
	if len(keysAndValues) == 0 {
		return s // controller-runtime's log.FromContext always calls this
	}
	return s.with(keysAndValues).GetSink()
}

func (s objectSink[T]) WithName(name string) logr.LogSink {
	return s.with(nil).WithName(name).GetSink()
}

func (s objectSink[T]) WithCallDepth(depth int) logr.LogSink {
	return s.with(nil).WithCallDepth(depth).GetSink()
}

// with returns an ordinary logger that has the object's keys and these.
func (s objectSink[T]) with(keysAndValues []any) logr.Logger {
	return s.ctx.factory.log.WithValues(s.keys(keysAndValues)...)
}

func (s objectSink[T]) keys(more []any) []any {
	f, r := s.ctx.factory, s.ctx.run
	return slices.Concat([]any{runIDKey, r.id.String()}, f.names, objectKeys(f.kind, r.obj, more...))
}
