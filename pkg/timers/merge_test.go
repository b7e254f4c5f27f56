package timers

import (
	"reflect"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/json"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"
)

func parseFields(t *testing.T, text string) (parsed fields) {
	data, err := yaml.YAMLToJSON([]byte(text))
	if err == nil {
		err = json.Unmarshal(data, &parsed)
	}
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return parsed
}

func TestAnEditKeepsOtherWritersChanges(t *testing.T) {
	// Each is: before | after | theirs | merged.
	for name, text := range map[string]string{
		"different fields":            `{a: 1, b: 1} | {a: 2, b: 1} | {a: 1, b: 2, c: 3} | {a: 2, b: 2, c: 3}`,
		"the same field":              `{a: 1} | {a: 2} | {a: 3} | {a: 2}`,
		"our removal":                 `{a: 1} | {} | {a: 1, b: 1} | {b: 1}`,
		"their removal":               `{a: 1, b: 1} | {a: 2, b: 1} | {a: 1} | {a: 2}`,
		"nested objects":              `{} | {m: {a: 1}} | {m: {b: 1}} | {m: {a: 1, b: 1}}`,
		"no status yet":               `null | {a: 1} | null | {a: 1}`,
		"integers beyond a float":     `{} | {a: 9007199254740993} | {b: 1} | {a: 9007199254740993, b: 1}`,
		"both add a condition":        `{} | {c: [{type: A}]} | {c: [{type: B}]} | {c: [{type: B}, {type: A}]}`,
		"both change a condition":     `{c: [{type: A, s: 0}, {type: B, s: 0}]} | {c: [{type: A, s: 1}, {type: B, s: 0}]} | {c: [{type: B, s: 2}, {type: A, s: 0}]} | {c: [{type: B, s: 2}, {type: A, s: 1}]}`,
		"we remove our last":          `{c: [{type: A}]} | {} | {c: [{type: A}, {type: B}]} | {c: [{type: B}]}`,
		"they remove theirs":          `{c: [{type: B}]} | {c: [{type: B}, {type: A}]} | {x: 1} | {x: 1, c: [{type: A}]}`,
		"they remove what we change":  `{m: {a: 1, b: 1}} | {m: {a: 2, b: 1}} | {x: 1} | {x: 1, m: {a: 2, b: 1}}`,
		"they empty a map":            `{m: {b: 1}} | {m: {a: 1, b: 1}} | {x: 1} | {x: 1, m: {a: 1}}`,
		"they empty the status":       `{c: [{type: B}]} | {c: [{type: B}, {type: A}]} | null | {c: [{type: A}]}`,
		"both remove from a map":      `{m: {a: 1, b: 1}} | {m: {b: 1}} | {x: 1} | {x: 1}`,
		"one name in two namespaces":  `{} | {l: [{name: a, namespace: p}]} | {l: [{name: a, namespace: q}]} | {l: [{name: a, namespace: q}, {name: a, namespace: p}]}`,
		"fields unknown to our type":  `{c: [{name: A, s: 0}]} | {c: [{name: A, s: 1}]} | {c: [{name: A, s: 0, new: 1}]} | {c: [{name: A, s: 1, new: 1}]}`,
		"a set of strings":            `{l: [a, b]} | {l: [b, c]} | {l: [a, b, d]} | {l: [b, d, c]}`,
		"repeated values":             `{l: [ok]} | {l: [ok, ok]} | {l: [ok, bad]} | {l: [ok, bad, ok]}`,
		"a history with newest first": `{l: [2, 1]} | {l: [3, 2]} | {l: [2, 1, 0]} | {l: [3, 2, 0]}`,
	} {
		t.Run(name, func(t *testing.T) {
			parts := strings.Split(text, " | ")
			edit, want := newStatusEdit(parseFields(t, parts[0]), parseFields(t, parts[1])), parseFields(t, parts[3])
			g := NewWithT(t)
			g.Expect(edit.onto(parseFields(t, parts[2]))).To(Equal(want))
			g.Expect(edit.onto(want)).To(Equal(want), "replayed after a lost reply")
		})
	}
}

func TestAnObjectsFirstWriteHasTheFieldsThatItsTypeAlwaysHas(t *testing.T) {
	typed := parseFields(t, `{period: 0s, m: {required: 0}, untouched: {required: 0}}`)
	edit := newStatusEdit(typed, parseFields(t, `{period: 0s, m: {required: 0, a: 1}, untouched: {required: 0}}`))
	g := NewWithT(t)
	g.Expect(completed(edit.onto(nil), nil, typed)).To(Equal(edit.after))
	stored := parseFields(t, `{x: 1}`)
	g.Expect(completed(edit.onto(stored), stored, typed)).To(Equal(parseFields(t, `{x: 1, m: {required: 0, a: 1}}`)))
}

// Two writers own different conditions and fields of one status. However their changes interleave,
// and however many of ours wait for a write, each ends up with its own last values.
func TestCombinedEditsKeepEachWritersLastValues(t *testing.T) {
	type values = map[string]int64
	read := func(status fields) values {
		found := values{}
		for key, value := range status {
			if list, ok := value.([]any); ok {
				for _, element := range list {
					found[element.(fields)["type"].(string)] = element.(fields)["value"].(int64)
				}
			} else {
				found[key] = value.(int64)
			}
		}
		return found
	}
	write := func(all values) fields {
		status := fields{}
		for _, key := range []string{"ourField", "ourA", "theirA", "ourB", "theirB", "theirField"} {
			if value, set := all[key]; set && strings.HasSuffix(key, "Field") {
				status[key] = value
			} else if set {
				list, _ := status["conditions"].([]any)
				status["conditions"] = append(list, fields{"type": key, "value": value})
			}
		}
		return status
	}

	rapid.Check(t, func(t *rapid.T) {
		server, want := fields{}, values{}
		var pending *statusEdit
		change := func(t *rapid.T, owner string, status fields) fields {
			all, key := read(status), owner+rapid.SampledFrom([]string{"Field", "A", "B"}).Draw(t, "key")
			all[key] = rapid.Int64Range(0, 2).Draw(t, "value")
			if want[key] = all[key]; all[key] == 0 {
				delete(all, key)
				delete(want, key)
			}
			return write(all)
		}
		t.Repeat(map[string]func(*rapid.T){
			"we run": func(t *rapid.T) {
				before := pending.onto(server)
				if edit := newStatusEdit(before, change(t, "our", before)); edit != nil {
					pending = pending.then(edit)
				}
			},
			"we write":   func(*rapid.T) { server, pending = pending.onto(server), nil },
			"they write": func(t *rapid.T) { server = change(t, "their", server) },
			"": func(t *rapid.T) {
				if got := read(pending.onto(server)); !reflect.DeepEqual(got, want) {
					t.Fatalf("got %v, want %v", got, want)
				}
			},
		})
	})
}
