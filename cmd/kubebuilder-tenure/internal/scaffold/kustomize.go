package scaffold

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// manifests are what the project's kustomization deploys, as its source files have them. They are not
// rendered: kustomize would fetch remote bases, and fail on files that are still to be generated.
type manifests struct {
	// root is the outermost kustomization's folder, or "" if there is none.
	root    string
	layers  []*layer
	objects []object
	// files are the paths that are listed as resources, whether or not they exist yet.
	files []string
	// doubt says why the objects may not tell the operator's account, or is "".
	doubt string
	err   error
}

// layer is one kustomization.
type layer struct {
	file string
	// namespace is where this layer or an outer one puts the objects, or "".
	namespace string
	// renames means that this layer or an outer one adds a prefix or a suffix to names.
	renames bool
	// transformer is the innermost kustomization that does either. Objects with the same one are
	// treated alike.
	transformer string
}

// object is what matters here of a manifest.
type object struct {
	Kind     string
	Metadata struct {
		Name, Namespace string
		Labels          map[string]string
	}
	// Spec is decoded once the kind is known.
	Spec yaml.Node

	file  string
	layer *layer
}

func (o object) deployedNamespace() string { return cmp.Or(o.layer.namespace, o.Metadata.Namespace) }

func decodeObjects(text string) ([]object, error) {
	var objects []object
	for documents := yaml.NewDecoder(strings.NewReader(text)); ; {
		var o object
		if err := documents.Decode(&o); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		objects = append(objects, o)
	}
}

type patch struct{ Path string }

type kustomization struct {
	Namespace                    string
	NamePrefix                   string `yaml:"namePrefix"`
	NameSuffix                   string `yaml:"nameSuffix"`
	Resources, Bases, Components []string
	Patches, Replacements        []patch
	JSONPatches                  []patch  `yaml:"patchesJson6902"`
	MergePatches                 []string `yaml:"patchesStrategicMerge"`
}

func (w *workspace) kustomizationIn(dir string) string {
	for _, name := range []string{"kustomization.yaml", "kustomization.yml", "Kustomization"} {
		if file := path.Join(dir, name); w.exists(file) {
			return file
		}
	}
	return ""
}

func (w *workspace) manifests() *manifests {
	m := &manifests{}
	for _, dir := range []string{"config/default", "config", path.Clean(rbacDir)} {
		if file := w.kustomizationIn(dir); file != "" {
			m.root = dir
			m.addLayer(w, file, layer{})
			break
		}
	}
	return m
}

var setsAccount = regexp.MustCompile(`(?m)^[^#\n]*serviceAccountName`)

func (m *manifests) addLayer(w *workspace, file string, outer layer) {
	if slices.ContainsFunc(m.layers, func(l *layer) bool { return l.file == file }) {
		return
	}
	text, _ := w.read(file)
	var k kustomization
	if yaml.Unmarshal([]byte(text), &k) != nil {
		m.doubt = file + " is not a valid kustomization"
	}
	renames := k.NamePrefix+k.NameSuffix != ""
	l := &layer{file: file, namespace: cmp.Or(outer.namespace, k.Namespace), renames: outer.renames || renames, transformer: outer.transformer}
	if renames || k.Namespace != "" {
		l.transformer = file
	}
	m.layers = append(m.layers, l)

	dir := path.Dir(file)
	patches := append([]string{path.Base(file)}, k.MergePatches...)
	for _, p := range slices.Concat(k.Patches, k.JSONPatches, k.Replacements) {
		patches = append(patches, p.Path)
	}
	for _, name := range patches {
		if text, _ := w.read(path.Join(dir, name)); setsAccount.MatchString(text) {
			m.doubt = path.Join(dir, name) + " changes a serviceAccountName"
		}
	}
	for _, entry := range slices.Concat(k.Resources, k.Bases, k.Components) {
		if inner := w.kustomizationIn(path.Join(dir, entry)); inner != "" {
			m.addLayer(w, inner, *l)
		} else {
			m.addFile(w, path.Join(dir, entry), l)
		}
	}
}

func (m *manifests) addFile(w *workspace, file string, l *layer) {
	m.files = append(m.files, file)
	text, _ := w.read(file)
	objects, err := decodeObjects(text)
	switch {
	case err != nil && file == accountPath:
		m.err = fmt.Errorf("%s is not valid YAML for a ServiceAccount; fix it: %w", file, err)
	case err != nil:
		m.doubt = file + " is not valid YAML"
	}
	for _, o := range objects {
		o.file, o.layer = file, l
		if file == accountPath {
			o.Kind = cmp.Or(o.Kind, "ServiceAccount")
		}
		if o.Metadata.Name != "" {
			m.objects = append(m.objects, o)
		}
	}
}

func (m *manifests) ofKind(kinds ...string) []object {
	return slices.DeleteFunc(slices.Clone(m.objects), func(o object) bool { return !slices.Contains(kinds, o.Kind) })
}
