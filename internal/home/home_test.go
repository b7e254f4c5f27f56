package home

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"
)

func TestAnyTextGivesAValidNameOfItsOwn(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.Map(rapid.StringMatching(`[a-z.-]{1,3}`), func(s string) string { return strings.Repeat(s, 150) }))
	rapid.Check(t, func(t *rapid.T) {
		g, readable := NewWithT(t), text.Draw(t, "readable")
		name := ObjectName(readable, "a", "b")
		g.Expect(validation.IsDNS1123Subdomain(name)).To(BeEmpty())
		g.Expect(name).NotTo(BeElementOf(ObjectName(readable+"!", "a", "b"), ObjectName(readable, "ab", "")))
	})
}
