package testkit

import (
	"os/exec"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

// VerifyNoLeaks is a TestMain that fails if goroutines outlive the tests. Ginkgo never ends its
// signal handler, nor in a parallel run its check for an abort.
func VerifyNoLeaks(m *testing.M, except ...goleak.Option) {
	const ginkgo = "github.com/onsi/ginkgo/v2/internal/interrupt_handler.(*InterruptHandler).registerForInterrupts"
	goleak.VerifyTestMain(m, append(except, goleak.IgnoreAnyFunction(ginkgo+".func1"), goleak.IgnoreAnyFunction(ginkgo+".func2"))...)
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
