package testkit

import (
	"os/exec"
	"slices"
	"strings"

	"go.uber.org/goleak"
)

// VerifyNoLeaks is a TestMain that fails if goroutines outlive the tests.
func VerifyNoLeaks(m goleak.TestingM, except ...goleak.Option) {
	// With DefaultNamespaces, controller-runtime leaves this behind if a source stops before its handler has synced.
	except = append(except, goleak.IgnoreTopFunction("sigs.k8s.io/controller-runtime/pkg/cache.newMultiNamespaceInformerHandlerRegistration.func1"))
	goleak.VerifyTestMain(m, slices.Concat(except, IgnoreGinkgo(), IgnoreBlockedPriorityQueue())...)
}

// IgnoreGinkgo excuses Ginkgo's signal handler, and in a parallel run its check for an abort. It never ends those.
func IgnoreGinkgo() []goleak.Option {
	const handler = "github.com/onsi/ginkgo/v2/internal/interrupt_handler.(*InterruptHandler).registerForInterrupts"
	return []goleak.Option{goleak.IgnoreAnyFunction(handler + ".func1"), goleak.IgnoreAnyFunction(handler + ".func2")}
}

// ProcessesMentioning returns the command lines of the running processes that contain text.
func ProcessesMentioning(text string) ([]string, error) {
	output, err := exec.Command("ps", "-ww", "-A", "-o", "args").Output()
	var found []string
	for line := range strings.Lines(string(output)) {
		if strings.Contains(line, text) {
			found = append(found, line)
		}
	}
	return found, err
}
