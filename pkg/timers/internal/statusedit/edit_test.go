package statusedit

import (
	"reflect"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"
)

func parseFields(t *testing.T, text string) (parsed Fields) {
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
		"a set of strings":            `{set: [a, b]} | {set: [b, c]} | {set: [a, b, d]} | {set: [b, d, c]}`,
		"a history with newest first": `{set: [2, 1]} | {set: [3, 2]} | {set: [2, 1, 0]} | {set: [3, 2, 0]}`,
		"a list without keys":         `{l: [a]} | {l: [b]} | {l: [c]} | {l: [b]}`,
		"repeated values":             `{l: [ok]} | {l: [ok, ok]} | {l: [ok, bad]} | {l: [ok, bad, ok]}`,
		"both append to no list":      `{} | {l: [a]} | {l: [b]} | {l: [b, a]}`,
		"both append a line":          `{l: [{n: 1}]} | {l: [{n: 1}, {n: 2}]} | {l: [{n: 1}, {n: 3}]} | {l: [{n: 1}, {n: 3}, {n: 2}]}`,
		"they append while we trim":   `{l: [a, b]} | {l: [b, c]} | {l: [a, b, x]} | {l: [b, x, c]}`,
		"they trim while we append":   `{l: [a, b]} | {l: [a, b, c]} | {l: [b]} | {l: [b, c]}`,
		"both replace a named entry":  `{l: [{name: a}]} | {l: [{name: b}]} | {l: [{name: c}]} | {l: [{name: b}]}`,
		"an atomic list":              `{atomic: [{name: a}]} | {atomic: [{name: a}, {name: b}]} | {atomic: [{name: c}]} | {atomic: [{name: a}, {name: b}]}`,
		"an atomic object":            `{ref: {a: 1, b: 1}} | {ref: {a: 2, b: 1}} | {ref: {a: 1, b: 2}} | {ref: {a: 2, b: 1}}`,
		"declared keys":               `{ports: [{port: 1}]} | {ports: [{port: 1, a: 1}]} | {ports: [{port: 1, b: 1}]} | {ports: [{port: 1, a: 1, b: 1}]}`,
		"a key with a default":        `{} | {ports: [{port: 1, a: 1}]} | {ports: [{port: 1, protocol: TCP}]} | {ports: [{port: 1, protocol: TCP, a: 1}]}`,
		"keys below a map":            `{} | {zones: {z: [{port: 1}]}} | {zones: {z: [{port: 2}]}} | {zones: {z: [{port: 2}, {port: 1}]}}`,
		"they flip our condition":     `{c: [{type: A, status: "True", message: a}]} | {c: [{type: A, status: "True", message: b}]} | {c: [{type: A, status: "False", reason: R}]} | {c: [{type: A, status: "False", reason: R}]}`,
		"we flip their condition":     `{c: [{type: A, status: "True"}]} | {c: [{type: A, status: "False"}]} | {c: [{type: A, status: "True", message: b, x: 1}]} | {c: [{type: A, status: "False", x: 1}]}`,
		"both add one condition":      `{} | {c: [{type: A, status: "False"}]} | {c: [{type: A, status: "True", message: b}]} | {c: [{type: A, status: "False"}]}`,
		"a condition outside a list":  `{c: {status: "True", message: a}} | {c: {status: "True", message: b}} | {c: {status: "False", message: a}} | {c: {status: "False", message: a}}`,
	} {
		t.Run(name, func(t *testing.T) {
			parts := strings.Split(text, " | ")
			edit, want := Diff(parseFields(t, parts[0]), parseFields(t, parts[1])), parseFields(t, parts[3])
			g, schema := NewWithT(t), testSchema(t)
			g.Expect(edit.Rebase(parseFields(t, parts[2]), schema)).To(Equal(want))
			g.Expect(edit.Rebase(want, schema)).To(Equal(want), "replayed after a lost reply")
		})
	}
}

const testDocument = `
components:
  schemas:
    Kind:
      x-kubernetes-group-version-kind: [{group: g, version: v1, kind: Kind}]
      properties:
        status: {allOf: [{$ref: "#/components/schemas/Status"}]}
    Status:
      required: [period]
      properties:
        set: {x-kubernetes-list-type: set}
        atomic: {x-kubernetes-list-type: atomic}
        ref: {x-kubernetes-map-type: atomic, additionalProperties: true}
        m: {required: [required]}
        ports: {$ref: "#/components/schemas/Ports"}
        zones: {additionalProperties: {$ref: "#/components/schemas/Ports"}}
        child: {$ref: "#/components/schemas/Status"}
    Ports:
      x-kubernetes-list-type: map
      x-kubernetes-list-map-keys: [port, protocol]
      items: {properties: {protocol: {default: TCP}}}
`

func testSchema(t testing.TB) *Schema {
	g := NewWithT(t)
	document, err := yaml.YAMLToJSON([]byte(testDocument))
	g.Expect(err).NotTo(HaveOccurred())
	schema, err := FromOpenAPI(document, metav1.GroupVersionKind{Group: "g", Version: "v1", Kind: "Kind"})
	g.Expect(err).NotTo(HaveOccurred())
	return schema
}

func TestManagedFieldsNameTheKeysOfAList(t *testing.T) {
	var entry metav1.ManagedFieldsEntry
	g := NewWithT(t)
	g.Expect(json.Unmarshal([]byte(`{"fieldsV1": {"f:status": {"f:m": {"f:l": {".": {}, "k:{\"p\":1}": {"f:s": {"v:1": {}}}}}}}}`), &entry)).To(Succeed())
	edit := Diff(nil, parseFields(t, `{m: {l: [{p: 1, s: [2]}]}}`))
	for _, known := range []*Schema{nil, testSchema(t)} {
		g.Expect(edit.Rebase(parseFields(t, `{m: {l: [{p: 1, s: [1]}]}}`), known.WithManagedFields([]metav1.ManagedFieldsEntry{entry, {}}))).
			To(Equal(parseFields(t, `{m: {l: [{p: 1, s: [1, 2]}]}}`)))
		g.Expect(known.field("m").field("l")).To(BeNil(), "the shared schema is not modified")
	}
}

func TestAnEditOfAGoTypeWritesOnlyWhatItMust(t *testing.T) {
	const typed = `{period: 0s, ready: false, m: {required: 0, optional: 0}, untouched: {required: 0}}`
	const edited = `{period: 0s, ready: false, m: {required: 0, optional: 0, a: 1}, untouched: {required: 0}}`
	for name, test := range map[string]struct {
		before, after, stored, want string
		fill                        Fill
	}{
		"a first write":             {typed, edited, `null`, `{period: 0s, m: {required: 0, a: 1}}`, FillRequired},
		"a first write of all":      {typed, edited, `null`, edited, FillAll},
		"a new object":              {typed, edited, `{period: 0s, x: 1}`, `{period: 0s, x: 1, m: {required: 0, a: 1}}`, FillRequired},
		"an entry's unknown fields": {`{l: [{a: 1}]}`, `{l: [{a: 0}, {a: 1}]}`, `{l: [{a: 1, x: 1}]}`, `{l: [{a: 0}, {a: 1, x: 1}]}`, FillRequired},
		"an entry's zero values":    {`{ports: [{port: 1, z: 0}]}`, `{ports: [{port: 2}, {port: 1, z: 0, a: 1}]}`, `{ports: [{port: 1, x: 1}]}`, `{ports: [{port: 2}, {port: 1, x: 1, a: 1}]}`, FillRequired},
		"a removed object":          {`{o: {a: 1}}`, `{}`, `{o: {a: 1, x: 1}}`, `{}`, FillRequired},
	} {
		stored := parseFields(t, test.stored)
		edit := Diff(parseFields(t, test.before), parseFields(t, test.after)).AsStored(stored, testSchema(t), test.fill)
		NewWithT(t).Expect(edit.after).To(Equal(parseFields(t, test.want)), name)
	}
}

func TestMissingNamesWhatAReplyDoesNotShow(t *testing.T) {
	// Each is: before | after | reply | missing.
	for _, text := range []string{
		`{a: 1} | {a: 2} | {a: 2, default: 1} | `,
		`{} | {a: 1, m: {b: 1}} | {a: 1} | status.m.b`,
		`{a: 1} | {a: 2} | {a: 3} | status.a`,
		`{a: 1} | {} | {a: 1} | status.a`,
		`{l: [1]} | {l: [], m: {}} | {} | `,
		`{} | {l: [1, 2]} | {l: [1]} | status.l`,
		`{} | {l: [{a: 1, b: 1}]} | {l: [{a: 1, default: 1}]} | status.l[0].b`,
		`{} | {ports: [{port: 1}, {port: 2, a: 1}]} | {ports: [{port: 2, protocol: TCP}, {port: 1, protocol: TCP}]} | status.ports[1].a`,
		`{ports: [{port: 1}]} | {} | {ports: [{port: 1}]} | status.ports`,
	} {
		parts := strings.Split(text, " | ")
		missing := Diff(parseFields(t, parts[0]), parseFields(t, parts[1])).Missing(parseFields(t, parts[2]), testSchema(t))
		NewWithT(t).Expect(strings.Join(missing, ",")).To(Equal(parts[3]), text)
	}
}

// Two writers own different conditions and fields of one status. However their changes interleave,
// and however many of ours wait for a write, each ends up with its own last values.
func TestCombinedEditsKeepEachWritersLastValues(t *testing.T) {
	type values = map[string]int64
	read := func(status Fields) values {
		found := values{}
		for key, value := range status {
			if list, ok := value.([]any); ok {
				for _, element := range list {
					found[element.(Fields)["type"].(string)] = element.(Fields)["value"].(int64)
				}
			} else {
				found[key] = value.(int64)
			}
		}
		return found
	}
	write := func(all values) Fields {
		status := Fields{}
		for _, key := range []string{"ourField", "ourA", "theirA", "ourB", "theirB", "theirField"} {
			if value, set := all[key]; set && strings.HasSuffix(key, "Field") {
				status[key] = value
			} else if set {
				list, _ := status["conditions"].([]any)
				status["conditions"] = append(list, Fields{"type": key, "value": value})
			}
		}
		return status
	}

	rapid.Check(t, func(t *rapid.T) {
		server, want := Fields{}, values{}
		var pending *Edit
		change := func(t *rapid.T, owner string, status Fields) Fields {
			all, key := read(status), owner+rapid.SampledFrom([]string{"Field", "A", "B"}).Draw(t, "key")
			all[key] = rapid.Int64Range(0, 2).Draw(t, "value")
			want[key] = all[key]
			if all[key] == 0 {
				delete(all, key)
				delete(want, key)
			}
			return write(all)
		}
		t.Repeat(map[string]func(*rapid.T){
			"we run": func(t *rapid.T) {
				before := pending.Rebase(server, nil)
				if edit := Diff(before, change(t, "our", before)); edit != nil {
					pending = pending.Then(edit, nil)
				}
			},
			"we write":   func(*rapid.T) { server, pending = pending.Rebase(server, nil), nil },
			"they write": func(t *rapid.T) { server = change(t, "their", server) },
			"": func(t *rapid.T) {
				if got := read(pending.Rebase(server, nil)); !reflect.DeepEqual(got, want) {
					t.Fatalf("got %v, want %v", got, want)
				}
			},
		})
	})
}
