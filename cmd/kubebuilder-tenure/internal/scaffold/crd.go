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

// findCRD returns the kind's CRD from any plain manifest in the project, or nil. It prefers one that a
// clone has, and then the one that controller-gen writes.
func (w *workspace) findCRD(kind Resource) *crd {
	generated := cmp.Or(w.generatedDir("crd"), crdDir)
	var found []*crd
	for _, name := range w.names() {
		if !isOwn(name) || !slices.Contains([]string{".yaml", ".yml"}, path.Ext(name)) || w.isChartTemplate(name) ||
			path.Dir(name) != generated && !strings.Contains(w.original[name], "CustomResourceDefinition") {
			continue
		}
		text, _ := w.read(name)
		objects, _ := decodeObjects(text) // envtest could not read it either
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
	rank := func(c *crd) (rank int) {
		if w.isIgnored(c.file) {
			rank += 2
		}
		if path.Dir(c.file) != generated {
			rank++
		}
		return rank
	}
	return slices.MinFunc(found, func(a, b *crd) int { return cmp.Compare(rank(a), rank(b)) })
}

func (w *workspace) isChartTemplate(name string) bool {
	chart, _, inTemplates := strings.Cut("/"+name, "/templates/")
	return inTemplates && w.exists(strings.TrimPrefix(chart+"/Chart.yaml", "/"))
}

// crdPath returns what envtest should install for the timer's kind, or "". That is a folder if it is
// only for CRDs, so that the suite serves later kinds too.
func (w *workspace) crdPath(t *timer) string {
	generated := w.generatedDir("crd")
	if t.crd == nil {
		if strings.Contains(generated, "$") || w.isChartTemplate(generated+"/") {
			return ""
		}
		return generated // make manifests has yet to run
	}
	if dir := path.Dir(t.crd.file); dir == generated || dir == crdDir || path.Base(dir) == "crds" {
		return dir
	}
	return t.crd.file
}
