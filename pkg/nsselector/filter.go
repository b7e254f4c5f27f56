package nsselector

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenure-operator/tenure/internal/seam"
)

var _ seam.Filter = (*selectorCache)(nil)

// Filters implements seam.Filter.
func (c *selectorCache) Filters(kind schema.GroupVersionKind) bool {
	for _, own := range c.api.byObject[kind].Namespaces {
		if own.LabelSelector != nil || own.FieldSelector != nil {
			return true
		}
	}
	config := c.api.configFor(kind)
	return config.scope.Labels != "" || config.scope.Fields != ""
}
