package statusedit

import (
	"encoding/json"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	. "github.com/onsi/gomega"
)

func TestAPatchDependsOnlyOnTheEntriesThatItChanges(t *testing.T) {
	// Each is: before | after | stored by the time that the patch arrives | result.
	for name, text := range map[string]string{
		"a change":                   `{ports: [{port: 1}, {port: 2}]} | {ports: [{port: 1}, {port: 2, a: 1}]} | {ports: [{port: 1, b: 1}, {port: 2}]} | {ports: [{port: 1, b: 1}, {port: 2, a: 1}]}`,
		"a removal and an addition":  `{ports: [{port: 1}, {port: 2}]} | {ports: [{port: 2}, {port: 3}]} | {ports: [{port: 1}, {port: 2, b: 1}]} | {ports: [{port: 2, b: 1}, {port: 3}]}`,
		"a condition":                `{c: [{type: A, status: "True"}]} | {c: [{type: A, status: "True"}, {type: B}]} | {c: [{type: A, status: "False"}]} | {c: [{type: A, status: "False"}, {type: B}]}`,
		"they change the same entry": `{ports: [{port: 1}]} | {ports: [{port: 1, a: 1}]} | {ports: [{port: 1, b: 1}]} | refused`,
		"they move it":               `{ports: [{port: 1}, {port: 2}]} | {ports: [{port: 2}]} | {ports: [{port: 2}, {port: 1}]} | refused`,
		"they append the same key":   `{ports: [{port: 1}]} | {ports: [{port: 1}, {port: 2}]} | {ports: [{port: 1}, {port: 2}]} | refused`,
		"they put that key in place": `{ports: [{port: 1}]} | {ports: [{port: 1}, {port: 2}]} | {ports: [{port: 2}]} | refused`,
		"keys that are only a guess": `{l: [{name: a}, {name: b}]} | {l: [{name: a}, {name: b, a: 1}]} | {l: [{name: c}, {name: b}]} | refused`,
	} {
		t.Run(name, func(t *testing.T) {
			g, parts := NewWithT(t), strings.Split(text, " | ")
			encode := func(value any) []byte {
				data, err := json.Marshal(value)
				g.Expect(err).NotTo(HaveOccurred())
				return data
			}
			patch, err := jsonpatch.DecodePatch(encode(Diff(parseFields(t, parts[0]), parseFields(t, parts[1])).Operations(testSchema(t))))
			g.Expect(err).NotTo(HaveOccurred())
			result, err := patch.Apply(encode(Fields{"status": parseFields(t, parts[2])}))
			if parts[3] == "refused" {
				g.Expect(err).To(MatchError(jsonpatch.ErrTestFailed))
			} else {
				g.Expect(result, err).To(MatchJSON(encode(Fields{"status": parseFields(t, parts[3])})))
			}
		})
	}
}
