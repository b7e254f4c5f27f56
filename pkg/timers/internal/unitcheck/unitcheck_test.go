package unitcheck

import (
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/gomega"
)

func TestEachSuspectOptionIsLoggedOnce(t *testing.T) {
	var lines []string
	checker := New(funcr.New(func(_, line string) { lines = append(lines, line) }, funcr.Options{}))
	interval := 2 * time.Second
	for range 2 {
		checker.Check("Unset", 0)
		checker.Check("Fine", time.Millisecond)
		checker.Check("Bare", 30)
		checker.Check("Squared", time.Duration(int64(interval)*int64(time.Second)))
	}
	NewWithT(t).Expect(lines).To(HaveExactElements(ContainSubstring("did you mean 30*time.Second?"), ContainSubstring("did you mean 2s?")))
}
