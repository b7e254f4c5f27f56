package timers

import (
	"net/http"
	"runtime"
	"testing"
	"time"
	"weak"

	. "github.com/onsi/gomega"
)

func TestEachManagerHasSiblingsOfItsOwnUntilItIsGone(t *testing.T) {
	g := NewWithT(t)
	httpClient := &http.Client{}
	g.Expect(siblingsOf(httpClient).add("a", false)).To(BeTrue())
	g.Expect(siblingsOf(httpClient).add("a", false)).To(BeFalse())
	g.Expect(siblingsOf(&http.Client{}).add("a", false)).To(BeTrue())
	g.Expect(siblingsOf(httpClient).add("b", false)).To(BeTrue())

	key := weak.Make(httpClient)
	g.Eventually(func() bool {
		runtime.GC()
		_, kept := siblingsByClient.Load(key)
		return kept
	}, time.Minute).Should(BeFalse())
}
