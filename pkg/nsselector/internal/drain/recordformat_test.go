package drain

import (
	"maps"
	"os"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/pkg/nsselector/internal/membership"
)

func TestWhatIsStoredInClustersKeepsItsFormat(t *testing.T) {
	g := NewWithT(t)
	golden, err := os.ReadFile("testdata/record-v1.json")
	g.Expect(err).NotTo(HaveOccurred())
	entries := membership.Entries{"team-b": "", "team-a": "6f1c7c0e-3b0a-4a55-9d53-0c8f4f0a7b11"}
	g.Expect(encode(entries)).To(Equal(string(golden)))
	g.Expect(decode(string(golden))).To(Equal(entries))
	g.Expect(dataKey).To(Equal("namespaces.json"))
}

func TestARecordThatCannotBeTrustedSaysWhatToDo(t *testing.T) {
	for text, why := range map[string]string{
		`team-a`: "malformed",
		`{"version": 1, "namespaces": ["team-a"]}`: "malformed",
		`{"team-a": ""}`:                            "version 0",
		`{"version": 2}`:                            "version 2",
		`{"version": 1, "namespaces": {"": ""}}`:    "remove that entry",
		`{"version": 1, "namespaces": {"a/b": ""}}`: "remove that entry",
	} {
		NewWithT(t).Expect(decode(text)).Error().To(MatchError(ContainSubstring(why)), text)
	}
}

func FuzzRecord(f *testing.F) {
	for _, seed := range []string{"", "null", `{"version":1}`, `{"version":1,"namespaces":{"a":"x","b":null}}`, `{"version":1,"namespaces":{"a":"\ud800"}}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		entries, err := decode(text)
		if (err == nil) != (entries != nil) {
			t.Fatalf("got %v with error %v", entries, err)
		}
		if err != nil {
			return
		}
		if _, all := entries[""]; all {
			t.Fatal("the empty name would watch every namespace")
		}
		encoded, err := encode(entries)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := decode(encoded); err != nil || !maps.Equal(again, entries) {
			t.Fatalf("%v came back as %v, %v", entries, again, err)
		}
	})
}
