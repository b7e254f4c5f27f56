package scaffold

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

const crdDir = "config/crd/bases"

// crd is what matters here of the spec of a CustomResourceDefinition.
type crd struct {
	Group string
	Names struct{ Kind, Plural string }

	file string
}

// findCRD returns the kind's CRD from any plain manifest in the project, or nil. It prefers the one
// that controller-gen writes.
func (w *workspace) findCRD(kind Resource) *crd {
	generated := cmp.Or(w.generatedDir("crd"), crdDir)
	var found []*crd
	for _, name := range w.names() {
		if !isOwn(name) || !slices.Contains([]string{".yaml", ".yml"}, path.Ext(name)) || w.isChartTemplate(name) ||
			path.Dir(name) != generated && !strings.Contains(w.original[name], "CustomResourceDefinition") {
			continue
		}
		text, _ := w.read(name)
		objects, _ := decodeObjects(text) // such a file defines nothing
		for _, o := range objects {
			c := &crd{file: name}
			if o.Kind == "CustomResourceDefinition" && o.Spec.Decode(c) == nil && c.Group == kind.qualifiedGroup() && c.Names.Kind == kind.Kind {
				found = append(found, c)
			}
		}
	}
	if len(found) == 0 {
		return nil
	}
	return found[max(0, slices.IndexFunc(found, func(c *crd) bool { return path.Dir(c.file) == generated }))]
}

func (w *workspace) isChartTemplate(name string) bool {
	chart, _, inTemplates := strings.Cut("/"+name, "/templates/")
	return inTemplates && w.exists(strings.TrimPrefix(chart+"/Chart.yaml", "/"))
}
