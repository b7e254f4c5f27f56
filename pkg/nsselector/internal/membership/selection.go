package membership

import (
	"errors"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenure-operator/tenure/internal/nspattern"
	"github.com/tenure-operator/tenure/internal/nsrecord"
)

// Selection is the criteria that a namespace must meet. It is immutable.
type Selection struct {
	patterns   nspattern.List
	labels     labels.Selector
	labelsText string
	either     bool
	id         string // empty if everything matches
	// names are those that the patterns spell out, and onlyNames is whether nothing else counts.
	names     []string
	onlyNames bool
	// everything is whether the selection says, in so many words, that all namespaces match.
	everything bool
}

// NewSelection returns errors that continue a sentence that ends with the name of the patterns.
func NewSelection(patterns []string, selector labels.Selector, matchAny bool) (*Selection, error) {
	list, err := nspattern.ParseInput(patterns...)
	if err != nil {
		return nil, fmt.Errorf("is not valid: %w", err)
	}
	if list.Empty() && selector == nil {
		return nil, errors.New(`is empty and there is no label selector; set either, or the pattern "*" for all namespaces`)
	}
	anyLabels := selector == nil || reflect.DeepEqual(selector, labels.Everything())
	if list.String() == "*" && (anyLabels || matchAny) || list.Empty() && anyLabels {
		list, err = nspattern.Parse("*")
		return &Selection{patterns: list, everything: true}, err
	}
	names, all := list.Names()
	if len(names) > maxNamespaces {
		return nil, fmt.Errorf("has %d names, and at most %d namespaces are supported; split them between deployments", len(names), maxNamespaces)
	}
	var labelsText string
	if selector != nil {
		labelsText = selector.String()
	}
	return &Selection{
		patterns: list, labels: selector, labelsText: labelsText, either: matchAny, names: names, onlyNames: all && selector == nil,
		id: nsrecord.SelectionID(list.String(), labelsText, matchAny),
	}, nil
}

// byName reports whether the name is selected, if its labels cannot change that.
func (s *Selection) byName(name string) (matches, decided bool) {
	if s.patterns.Empty() {
		return false, false
	}
	matches = s.patterns.Match(name)
	return matches, s.labels == nil || matches == s.either
}

func (s *Selection) matches(name string, set labels.Set) bool {
	if matches, decided := s.byName(name); decided {
		return matches
	}
	return s.labels.Matches(set)
}
