package nspattern

import (
	"path"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"
)

func TestTheLastMatchDecides(t *testing.T) {
	candidates := []string{"a", "b", "kube-system", "team-a", "team-a-tmp", "team-b-tmp"}
	for text, want := range map[string]string{
		"":                         "",
		" a , b,":                  "a b",
		"a,!a":                     "",
		"?":                        "a b",
		"[^a]":                     "b",
		"team-*,!*-tmp,team-a-tmp": "team-a team-a-tmp",
		"! kube-*,!team-*":         "a b",
		"team-[a-b]-*":             "team-a-tmp team-b-tmp",
	} {
		list, err := Parse(text)
		NewWithT(t).Expect(err).NotTo(HaveOccurred())
		got := slices.DeleteFunc(slices.Clone(candidates), func(name string) bool { return !list.Match(name) })
		NewWithT(t).Expect(strings.Join(got, " ")).To(Equal(want), text)
	}
}

func TestAPatternThatCanNeverMatchSaysWhy(t *testing.T) {
	for text, why := range map[string]string{
		"Team":                                "lower case",
		"a b":                                 "separate patterns with commas",
		"team_a":                              `not '_'`,
		"team.*":                              `not '.'`,
		"tëam":                                `not 'ë'`,
		"a\x1b[2J":                            `"a\x1b[2J"`,
		"-a":                                  "start with",
		"team-":                               "add '*'",
		`[\-]a`:                               "start with",
		"!":                                   "must follow",
		"!!a":                                 "only once",
		"a[b,c]":                              "not closed",
		"a[]":                                 "not a class",
		"a[A-Z]":                              "allows none",
		"a[!b]":                               "'[^'",
		strings.Repeat("a", 64):               "at most 63",
		"*-" + strings.Repeat("?", 60) + "-*": "needs 64",
	} {
		NewWithT(t).Expect(Parse("fine", text)).Error().To(MatchError(ContainSubstring(why)), text)
	}
}

func TestNamesAreCompleteExactlyWhenNothingElseCanMatch(t *testing.T) {
	g := NewWithT(t)
	for text, wantAll := range map[string]bool{"b,a,b,c,!c*": true, "b,a,x*": false, "!c,a,b": false} {
		list, err := Parse(text)
		g.Expect(err).NotTo(HaveOccurred())
		names, all := list.Names()
		g.Expect(names).To(Equal([]string{"a", "b"}), text)
		g.Expect(all).To(Equal(wantAll), text)
	}
}

// Over a small alphabet, trying every name tells whether a glob can match.
func TestAGlobIsRefusedExactlyWhenNoNameMatches(t *testing.T) {
	names := []string{""}
	for i := 0; len(names[i]) < 6; i++ {
		names = append(names, names[i]+"a", names[i]+"b", names[i]+"-")
	}
	names = slices.DeleteFunc(names, func(name string) bool { return len(validation.IsDNS1123Label(name)) > 0 })
	tokens := rapid.SampledFrom([]string{"a", "b", "-", "*", "?", "[ab]", "[^a]", `[\-]`, "[A-Z]", "_"})
	rapid.Check(t, func(t *rapid.T) {
		glob := strings.Join(rapid.SliceOfN(tokens, 1, 4).Draw(t, "glob"), "")
		possible := slices.ContainsFunc(names, func(name string) bool { matched, _ := path.Match(glob, name); return matched })
		if _, err := Parse(glob); (err == nil) != possible {
			t.Fatalf("%q: possible is %t, but the error is %v", glob, possible, err)
		}
	})
}

func TestAnAppendedNameOverridesAllBeforeItAndNoOther(t *testing.T) {
	patterns := rapid.SliceOfN(rapid.StringMatching(`!?[ab*?]{1,3}`), 1, 5)
	name := rapid.StringMatching(`[ab]{1,3}`)
	rapid.Check(t, func(t *rapid.T) {
		before, named, other := patterns.Draw(t, "patterns"), name.Draw(t, "named"), name.Draw(t, "other")
		base, _ := Parse(before...)
		with, _ := Parse(strings.Join(before, " , "), named)
		without, _ := Parse(append(before, "!"+named)...)
		if !with.Match(named) || without.Match(named) {
			t.Fatalf("%q does not decide", named)
		}
		if other != named && (with.Match(other) != base.Match(other) || without.Match(other) != base.Match(other)) {
			t.Fatalf("%q changed the answer for %q", named, other)
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"team-*,!*-tmp,team-a-tmp", " a, b ,", "![^a-c]?", `a[\]]`, "[a-", "*-*", "\xff"} {
		f.Add(seed, "team-a")
	}
	f.Fuzz(func(t *testing.T, text, name string) {
		list, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(list.String()); err != nil || !slices.Equal(again.patterns, list.patterns) {
			t.Fatalf("%q became %q, which parses as %v, %v", text, list, again, err)
		}
		for _, p := range list.patterns {
			if _, err := path.Match(p.glob, name); err != nil {
				t.Fatalf("%q was accepted: %v", p.glob, err)
			}
		}
		names, all := list.Names()
		if all && list.Match(name) != slices.Contains(names, name) {
			t.Fatalf("%q: its names are %q, and Match(%q) disagrees", text, names, name)
		}
		for _, name := range names {
			if problems := validation.IsDNS1123Label(name); len(problems) > 0 {
				t.Fatalf("%q was accepted: %s", name, problems)
			}
		}
	})
}

func TestNamesAndGlobsDecideInTheOrderGiven(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		parts := rapid.SliceOfN(rapid.StringMatching(`!?(a|b|ab|a\*|\*b|\?)`), 1, 8).Draw(t, "patterns")
		name := rapid.SampledFrom([]string{"a", "b", "ab", "c", "cc"}).Draw(t, "name")
		want := strings.HasPrefix(parts[0], "!")
		for _, part := range parts {
			glob, negated := strings.CutPrefix(part, "!")
			if matched, _ := path.Match(glob, name); matched {
				want = !negated
			}
		}
		list, err := Parse(parts...)
		if err != nil || list.Match(name) != want {
			t.Fatalf("Match is not %t; the error is %v", want, err)
		}
	})
}
