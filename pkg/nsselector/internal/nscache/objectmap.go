package nscache

import (
	"maps"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// fewObjects is how many an objectMap holds without a Go map.
const fewObjects = 8

// objectMap maps names to objects. Most namespaces have only one or two of a kind, for which a Go map
// would take over 300 bytes: a sixth more memory for the whole cache, with shared watches. The zero value is empty.
type objectMap struct {
	few  []namedObject
	many map[string]client.Object // once it is made, few is empty
}

type namedObject struct {
	name   string
	object client.Object
}

func (m *objectMap) len() int { return len(m.few) + len(m.many) }

func (m *objectMap) position(name string) int {
	return slices.IndexFunc(m.few, func(each namedObject) bool { return each.name == name })
}

// get returns nil if there is none.
func (m *objectMap) get(name string) client.Object {
	if i := m.position(name); i >= 0 {
		return m.few[i].object
	}
	return m.many[name]
}

func (m *objectMap) set(name string, obj client.Object) {
	switch i := m.position(name); {
	case i >= 0:
		m.few[i] = namedObject{name, obj}
	case m.many != nil:
		m.many[name] = obj
	case len(m.few) < fewObjects:
		m.few = append(m.few, namedObject{name, obj})
	default:
		m.many = maps.Collect(m.all)
		m.few, m.many[name] = nil, obj
	}
}

func (m *objectMap) delete(name string) {
	if i := m.position(name); i >= 0 {
		m.few = slices.Delete(m.few, i, i+1)
	}
	delete(m.many, name)
}

// all is an iter.Seq2.
func (m *objectMap) all(yield func(string, client.Object) bool) {
	for _, each := range m.few {
		if !yield(each.name, each.object) {
			return
		}
	}
	for name, obj := range m.many {
		if !yield(name, obj) {
			return
		}
	}
}
