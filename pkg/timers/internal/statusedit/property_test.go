package statusedit

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/json"
	"pgregory.net/rapid"
)

// cells is a status seen as the values that are each written as a whole, by their paths. The
// properties are stated on these, so that they share no code with the merge.
type cells map[string]any

var cellPaths = []string{
	"a", "b", "m/a", "m/b", "l", "atomic", "ref", "set/x", "set/y",
	"ports/1/a", "ports/1/b", "ports/2/a", "ports/2/b", "conditions/A", "conditions/B",
}

func drawValue(t *rapid.T, path string) any {
	number := func() any { return rapid.Int64Range(1, 3).Draw(t, path) }
	switch field, entry, _ := strings.Cut(path, "/"); field {
	case "l", "atomic":
		return []any{number(), number()}
	case "ref":
		return Fields{"a": number(), "b": number()}
	case "set":
		return entry
	case "conditions":
		return Fields{"type": entry, "status": rapid.SampledFrom([]string{"True", "False"}).Draw(t, path), "message": number()}
	default:
		return number()
	}
}

// drawChange returns from with a few cells set or removed.
func drawChange(t *rapid.T, from cells, most int) cells {
	changed := cells{}
	maps.Copy(changed, from)
	for _, path := range rapid.SliceOfN(rapid.SampledFrom(cellPaths), 0, most).Draw(t, "paths") {
		changed[path] = drawValue(t, path)
		if rapid.IntRange(0, 3).Draw(t, "remove") == 0 {
			delete(changed, path)
		}
	}
	return changed
}

// status always has the map and both ports, so that no writer removes what holds another's cell.
func (c cells) status() Fields {
	ports := map[string]Fields{"1": {"port": int64(1)}, "2": {"port": int64(2)}}
	status := Fields{"m": Fields{}, "ports": []any{ports["1"], ports["2"]}}
	for _, path := range slices.Sorted(maps.Keys(c)) {
		switch parts := strings.Split(path, "/"); parts[0] {
		case "m":
			status["m"].(Fields)[parts[1]] = c[path]
		case "ports":
			ports[parts[1]][parts[2]] = c[path]
		case "set", "conditions":
			list, _ := status[parts[0]].([]any)
			status[parts[0]] = append(list, c[path])
		default:
			status[path] = c[path]
		}
	}
	return status
}

func cellsOf(t *rapid.T, status Fields) cells {
	c := cells{}
	put := func(path string, value any) {
		if c[path] != nil {
			t.Fatalf("%s appears twice in %v", path, status)
		}
		c[path] = value
	}
	for field, value := range status {
		list, _ := value.([]any)
		switch field {
		case "m":
			for key, value := range value.(Fields) {
				put("m/"+key, value)
			}
		case "ports":
			for _, port := range list {
				for key, value := range port.(Fields) {
					put(fmt.Sprintf("ports/%d/%s", port.(Fields)["port"], key), value)
				}
			}
		case "set":
			for _, entry := range list {
				put("set/"+entry.(string), entry)
			}
		case "conditions":
			for _, entry := range list {
				put("conditions/"+entry.(Fields)["type"].(string), entry)
			}
		default:
			put(field, value)
		}
	}
	return c
}

func same(a, b any) bool { return fmt.Sprint(a) == fmt.Sprint(b) }

func TestRebaseInventsNoValueAndUndoesNoOtherWritersChange(t *testing.T) {
	schema := testSchema(t)
	rapid.Check(t, func(t *rapid.T) {
		base := drawChange(t, nil, 20)
		ours, theirs := drawChange(t, base, 10), drawChange(t, base, 10)
		edit, theirStatus := Diff(base.status(), ours.status()), theirs.status()
		result := edit.Rebase(theirStatus, schema)
		merged := cellsOf(t, result)

		for _, path := range cellPaths {
			want := []any{ours[path]}
			switch {
			case same(base[path], ours[path]):
				want = []any{theirs[path]}
			case path == "l" && base[path] == nil && theirs[path] != nil: // both have added to it
				NewWithT(t).Expect(merged[path]).To(And(ContainElements(ours[path]), ContainElements(theirs[path])))
				continue
			case strings.HasPrefix(path, "conditions") && !same(base[path], theirs[path]):
				want = append(want, theirs[path])
			}
			if !slices.ContainsFunc(want, func(value any) bool { return same(value, merged[path]) }) {
				t.Fatalf("%s is %v, want one of %v", path, merged[path], want)
			}
		}
		g := NewWithT(t)
		g.Expect(cellsOf(t, edit.Rebase(result, schema))).To(Equal(merged), "replayed after a lost reply")
		g.Expect(theirStatus).To(Equal(theirs.status()), "an argument was modified")
		g.Expect(Diff(theirStatus, result).Missing(result, schema)).To(BeEmpty())
	})
}

func TestEditsThatAreCombinedOrSplitEndInTheSameStatus(t *testing.T) {
	schema := testSchema(t)
	rapid.Check(t, func(t *rapid.T) {
		first := drawChange(t, nil, 20)
		last := first
		var combined *Edit
		for range rapid.IntRange(1, 4).Draw(t, "runs") {
			next := drawChange(t, last, 5)
			combined, last = combined.Then(Diff(last.status(), next.status()), schema), next
		}
		g := NewWithT(t)
		g.Expect(combined.Rebase(first.status(), schema)).To(Equal(last.status()))
	})
}

func TestBothKindsOfPatchMakeTheEdit(t *testing.T) {
	schema := testSchema(t)
	rapid.Check(t, func(t *rapid.T) {
		g := NewWithT(t)
		encode := func(value any) []byte {
			data, err := json.Marshal(value)
			g.Expect(err).NotTo(HaveOccurred())
			return data
		}
		before := drawChange(t, nil, 20)
		after := drawChange(t, before, 10)
		edit := Diff(before.status(), after.status())
		if edit == nil {
			return
		}
		g.Expect(jsonpatch.MergePatch(encode(before.status()), encode(edit.MergePatch()))).To(MatchJSON(encode(after.status())))
		patch, err := jsonpatch.DecodePatch(encode(edit.Operations(schema)))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(patch.Apply(encode(Fields{"status": before.status()}))).To(MatchJSON(encode(Fields{"status": after.status()})))
	})
}

func TestAnEditOfManyFieldsFitsInOnePatch(t *testing.T) {
	after := Fields{}
	for i := range 10_000 {
		after[fmt.Sprint(i)] = true
	}
	NewWithT(t).Expect(Diff(Fields{}, after).Operations(nil)).To(HaveLen(2))
}

func TestMergingIsLinearInTheLengthOfAList(t *testing.T) {
	schema := testSchema(t)
	for _, field := range []string{"ports", "conventional", "set", "unkeyed"} {
		allocations := func(length int) float64 {
			version := func(writer string) Fields {
				list := make([]any, length)
				for i := range list {
					list[i] = fmt.Sprint(writer, i)
					switch field {
					case "ports":
						list[i] = Fields{"port": int64(i), writer: true}
					case "conventional":
						list[i] = Fields{"key": int64(i), writer: true}
					}
				}
				return Fields{field: list}
			}
			edit, theirs := Diff(version("base"), version("ours")), version("theirs")
			return testing.AllocsPerRun(1, func() {
				change := Diff(theirs, edit.Rebase(theirs, schema))
				change.AsStored(theirs, schema, FillRequired).Missing(theirs, schema)
			})
		}
		NewWithT(t).Expect(allocations(4000)).To(BeNumerically("<=", 12*allocations(400)), field)
	}
}
