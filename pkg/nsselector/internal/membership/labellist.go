package membership

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// labelList is a namespace's labels, sorted by key. They are kept for every namespace of the cluster,
// and a map of a few labels would take five times the memory.
type labelList []label

type label struct{ key, value string }

func newLabelList(set labels.Set) labelList {
	list := make(labelList, 0, len(set))
	for key, value := range set {
		list = append(list, label{key, value})
	}
	slices.SortFunc(list, func(a, b label) int { return strings.Compare(a.key, b.key) })
	return list
}

func (l labelList) asSet() labels.Set {
	set := make(labels.Set, len(l))
	for _, each := range l {
		set[each.key] = each.value
	}
	return set
}
