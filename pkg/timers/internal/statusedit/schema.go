package statusedit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// strategy is how the server says that a list or an object merges.
type strategy uint8

const (
	unspecified strategy = iota
	atomic               // it is one value
	set                  // entries are identified by their value
	keyed                // entries are identified by some of their fields
)

// Schema is what the server says about one value of a status. The nil Schema says nothing.
type Schema struct {
	merges   strategy
	keys     []string
	required []string
	fields   map[string]*Schema
	// entries describes the entries of a list, or the values of a map.
	entries      *Schema
	defaultValue any
	nullable     bool
}

func (s *Schema) strategy() strategy {
	if s == nil {
		return unspecified
	}
	return s.merges
}

func (s *Schema) field(name string) *Schema {
	if s != nil && s.fields[name] != nil {
		return s.fields[name]
	}
	return s.entry()
}

func (s *Schema) entry() *Schema {
	if s == nil {
		return nil
	}
	return s.entries
}

func (s *Schema) requires(name string) bool { return s != nil && slices.Contains(s.required, name) }

// requiresNull reports whether a field that has no value must be stored as null.
func (s *Schema) requiresNull(name string) bool {
	return s.requires(name) && s.fields[name] != nil && s.fields[name].nullable
}

// FromOpenAPI returns the schema of a kind's status in the OpenAPI v3 document of its group and
// version. It is nil if the document does not describe one.
func FromOpenAPI(document []byte, kind metav1.GroupVersionKind) (*Schema, error) {
	var parsed spec3.OpenAPI
	if err := json.Unmarshal(document, &parsed); err != nil {
		return nil, fmt.Errorf("decoding the OpenAPI document: %w", err)
	}
	if parsed.Components == nil {
		return nil, nil
	}
	converter := openAPIConverter{components: parsed.Components.Schemas, converted: map[*spec.Schema]*Schema{}}
	for _, component := range converter.components {
		var kinds []metav1.GroupVersionKind
		if component == nil || component.Extensions.GetObject("x-kubernetes-group-version-kind", &kinds) != nil {
			continue
		}
		if status, ok := component.Properties["status"]; ok && slices.Contains(kinds, kind) {
			return converter.convert(&status), nil
		}
	}
	return nil, nil
}

type openAPIConverter struct {
	components map[string]*spec.Schema
	// converted ends the recursion of types that contain themselves.
	converted map[*spec.Schema]*Schema
}

func (c openAPIConverter) convert(from *spec.Schema) *Schema {
	if from == nil {
		return nil
	}
	// Built-in kinds wrap a reference in allOf in order to add a description.
	if len(from.AllOf) == 1 && from.AllOf[0].Ref.String() != "" {
		from = &from.AllOf[0]
	}
	if ref := from.Ref.String(); ref != "" {
		from = c.components[strings.TrimPrefix(ref, "#/components/schemas/")]
	}
	if done, ok := c.converted[from]; ok || from == nil {
		return done
	}

	s := &Schema{required: from.Required, defaultValue: from.Default, nullable: from.Nullable, fields: map[string]*Schema{}}
	c.converted[from] = s
	s.merges, s.keys = strategyOf(from.Extensions)
	for name, property := range from.Properties {
		s.fields[name] = c.convert(&property)
	}
	switch {
	case from.Items != nil:
		s.entries = c.convert(from.Items.Schema)
	case from.AdditionalProperties != nil:
		s.entries = c.convert(from.AdditionalProperties.Schema)
	}
	return s
}

func strategyOf(extensions spec.Extensions) (_ strategy, keys []string) {
	listType, _ := extensions.GetString("x-kubernetes-list-type")
	mapType, _ := extensions.GetString("x-kubernetes-map-type")
	mergeKey, _ := extensions.GetString("x-kubernetes-patch-merge-key")
	switch {
	case listType == "map":
		keys, _ = extensions.GetStringSlice("x-kubernetes-list-map-keys")
		return keyed, keys
	case mergeKey != "":
		return keyed, []string{mergeKey}
	case listType == "set":
		return set, nil
	case listType == "atomic", mapType == "atomic":
		return atomic, nil
	default:
		return unspecified, nil
	}
}

// WithManagedFields returns the schema with the list keys that an object's managed fields name. They
// are always current, but say nothing of a list that has no entries.
func (s *Schema) WithManagedFields(entries []metav1.ManagedFieldsEntry) *Schema {
	for _, entry := range entries {
		var owned fieldpath.Set
		data, err := json.Marshal(entry.FieldsV1)
		if err == nil && owned.FromJSON(bytes.NewReader(data)) == nil {
			s = s.withOwned(owned.WithPrefix(fieldpath.PathElement{FieldName: new("status")}))
		}
	}
	return s
}

// withOwned returns a copy of s with what one manager's fields say of it.
func (s *Schema) withOwned(owned *fieldpath.Set) *Schema {
	if owned.Empty() {
		return s
	}
	var result Schema
	if s != nil {
		result = *s
	}
	result.fields = map[string]*Schema{}
	if s != nil {
		maps.Copy(result.fields, s.fields)
	}

	visit := func(element fieldpath.PathElement) {
		switch below := owned.WithPrefix(element); {
		case element.FieldName != nil && !below.Empty():
			result.fields[*element.FieldName] = s.field(*element.FieldName).withOwned(below)
		case element.Value != nil:
			result.merges = set
		case element.Key != nil:
			result.merges, result.keys = keyed, nil
			for _, key := range *element.Key {
				result.keys = append(result.keys, key.Name)
			}
			result.entries = result.entries.withOwned(below)
		}
	}
	// An element with something below it may be in both, and visiting it twice does no harm.
	owned.Members.Iterate(visit)
	owned.Children.Iterate(visit)
	return &result
}
