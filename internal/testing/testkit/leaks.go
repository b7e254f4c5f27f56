package testkit

import (
	"os/exec"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

// VerifyNoLeaks is a TestMain that fails if goroutines outlive the tests. Ginkgo never ends its
// signal handler.
func VerifyNoLeaks(m *testing.M, except ...goleak.Option) {
	ginkgo := goleak.IgnoreAnyFunction("github.com/onsi/ginkgo/v2/internal/interrupt_handler.(*InterruptHandler).registerForInterrupts.func2")
	goleak.VerifyTestMain(m, append(except, ginkgo)...)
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
