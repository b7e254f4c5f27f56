package timers_test

import (
	"context"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure-operator/tenure/pkg/timers"
)

func TestEveryLineOfARunNamesItsObjectAndItsCaller(t *testing.T) {
	simulate(t, func(w *world) {
		w.mgr.Logger = funcr.New(func(_, line string) { w.logs.add(line) }, funcr.Options{LogCaller: funcr.All})
		w.create("a")
		w.timer(options{Schedule: timers.Every(day)}, func(ctx context.Context, _ *widget) error {
			logger := log.FromContext(ctx)
			logger.V(1).Info("Hello at a level that is off")
			logger.Info("Hello", "key", 1)
			logger.Error(errBroken, "Hello", "key", 1)
			logger.WithValues("key", 1).Info("Hello")
			logger.WithName("part").Info("Hello", "key", 1)
			logger.WithCallDepth(0).Info("Hello", "key", 1)
			return nil
		})
		w.Expect(w.logged("Hello")).To(And(HaveLen(5), HaveEach(And(
			ContainSubstring(`"file"="context_test.go"`),
			HaveSuffix(`"timer"=%q "Widget"={"name"="a" "namespace"="ns"} "namespace"="ns" "name"="a" "key"=1`, w.name)))))
	})
}

func TestRunsThatStartTogetherEndOnTheirOwn(t *testing.T) {
	simulate(t, func(w *world) {
		var ended journal[time.Duration]
		w.timer(options{Schedule: timers.Every(day), Timeout: 3 * second, Retry: timers.Retry{Limit: -1}}, func(ctx context.Context, obj *widget) error {
			if obj.Name == "quick" {
				return nil
			}
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			err := w.block(child, obj)
			ended.add(time.Since(w.began))
			return err
		})
		w.create("quick")
		w.create("deleted")
		w.sleep(time.Millisecond)
		w.create("just after")
		w.sleep(time.Millisecond)
		w.create("later")
		w.remove("deleted")
		w.sleep(time.Minute)

		w.Expect(w.causes.all()).To(HaveExactElements(timers.ErrDeleted, timers.ErrTimeout, timers.ErrTimeout))
		w.Expect(ended.all()).To(HaveExactElements(2*time.Millisecond, 3*second, 3*second+2*time.Millisecond))
		w.Expect(w.runs("timeout")).To(Equal(2.0))
	})
}
