package statusedit

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

// openAPISchema is the part of an OpenAPI v3 schema that merging needs.
type openAPISchema struct {
	Ref        string                    `json:"$ref"`
	AllOf      []*openAPISchema          `json:"allOf"`
	Properties map[string]*openAPISchema `json:"properties"`
	Items      *openAPISchema            `json:"items"`
	// AdditionalProperties is a schema or a boolean.
	AdditionalProperties json.RawMessage           `json:"additionalProperties"`
	Required             []string                  `json:"required"`
	Default              any                       `json:"default"`
	Nullable             bool                      `json:"nullable"`
	ListType             string                    `json:"x-kubernetes-list-type"`
	ListMapKeys          []string                  `json:"x-kubernetes-list-map-keys"`
	MapType              string                    `json:"x-kubernetes-map-type"`
	PatchMergeKey        string                    `json:"x-kubernetes-patch-merge-key"`
	Kinds                []metav1.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
}

// FromOpenAPI returns the schema of a kind's status in the OpenAPI v3 document of its group and
// version. It is nil if the document does not describe one.
func FromOpenAPI(document []byte, kind metav1.GroupVersionKind) (*Schema, error) {
	var parsed struct {
		Components struct {
			Schemas map[string]*openAPISchema `json:"schemas"`
		} `json:"components"`
	}
	if err := json.Unmarshal(document, &parsed); err != nil {
		return nil, fmt.Errorf("decoding the OpenAPI document: %w", err)
	}
	converter := openAPIConverter{components: parsed.Components.Schemas, converted: map[*openAPISchema]*Schema{}}
	for _, component := range converter.components {
		if component != nil && slices.Contains(component.Kinds, kind) {
			return converter.convert(component.Properties["status"]), nil
		}
	}
	return nil, nil
}

type openAPIConverter struct {
	components map[string]*openAPISchema
	// converted ends the recursion of types that contain themselves.
	converted map[*openAPISchema]*Schema
}

func (c openAPIConverter) convert(from *openAPISchema) *Schema {
	if from == nil {
		return nil
	}
	// Built-in kinds wrap a reference in allOf in order to add a description.
	if len(from.AllOf) == 1 && from.AllOf[0] != nil && from.AllOf[0].Ref != "" {
		from = from.AllOf[0]
	}
	if from.Ref != "" {
		from = c.components[strings.TrimPrefix(from.Ref, "#/components/schemas/")]
	}
	if done, ok := c.converted[from]; ok || from == nil {
		return done
	}

	s := &Schema{required: from.Required, defaultValue: from.Default, nullable: from.Nullable, fields: map[string]*Schema{}}
	c.converted[from] = s
	switch {
	case from.ListType == "map":
		s.merges, s.keys = keyed, from.ListMapKeys
	case from.PatchMergeKey != "":
		s.merges, s.keys = keyed, []string{from.PatchMergeKey}
	case from.ListType == "set":
		s.merges = set
	case from.ListType == "atomic", from.MapType == "atomic":
		s.merges = atomic
	}
	for name, property := range from.Properties {
		s.fields[name] = c.convert(property)
	}
	s.entries = c.convert(from.Items)
	if values := new(openAPISchema); json.Unmarshal(from.AdditionalProperties, values) == nil {
		s.entries = c.convert(values)
	}
	return s
}

// WithManagedFields returns the schema with the list keys that an object's managed fields name. They
// are always current, but say nothing of a list that has no entries.
func (s *Schema) WithManagedFields(entries []metav1.ManagedFieldsEntry) *Schema {
	for _, entry := range entries {
		var owned struct {
			Status Fields `json:"f:status"`
		}
		if data, err := json.Marshal(entry.FieldsV1); err == nil && json.Unmarshal(data, &owned) == nil {
			s = s.withOwned(owned.Status)
		}
	}
	return s
}

// withOwned reads a set of managed fields, where "f:" names a field, "k:" an entry by its keys, and
// "v:" an entry by its value.
func (s *Schema) withOwned(owned Fields) *Schema {
	if len(owned) == 0 {
		return s
	}
	var result Schema
	if s != nil {
		result = *s
	}
	fields := make(map[string]*Schema, len(result.fields))
	maps.Copy(fields, result.fields)
	result.fields = fields

	for member, value := range owned {
		below, _ := value.(Fields)
		var keys Fields
		switch prefix, rest, _ := strings.Cut(member, ":"); {
		case prefix == "f" && len(below) > 0:
			fields[rest] = s.field(rest).withOwned(below)
		case prefix == "v":
			result.merges = set
		case prefix == "k" && json.Unmarshal([]byte(rest), &keys) == nil:
			result.merges, result.keys = keyed, slices.Sorted(maps.Keys(keys))
			result.entries = result.entries.withOwned(below)
		}
	}
	return &result
}
