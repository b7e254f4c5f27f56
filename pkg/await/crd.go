package await

import (
	"regexp"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var crdKind = apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition")

// CRDEstablished is met when the server serves a CustomResourceDefinition that is not being deleted.
// It returns [ErrFailed] if the server cannot serve it because another CRD uses one of its names.
// A typed CRD needs apiextensionsv1 in the Waiter's scheme.
func CRDEstablished[T interface {
	client.Object
	*apiextensionsv1.CustomResourceDefinition | *unstructured.Unstructured
}](T) Condition[T] {
	return typed[T](crdKind, func(crd *apiextensionsv1.CustomResourceDefinition) (bool, error) {
		if isEstablished(crd) {
			return crd.DeletionTimestamp == nil, nil
		}
		for _, c := range crd.Status.Conditions {
			if c.Type == apiextensionsv1.NamesAccepted && c.Status == apiextensionsv1.ConditionFalse && !isOutdatedConflict(crd, c) {
				return false, failed(c.Reason, c.Message)
			}
		}
		return false, nil
	})
}

func isEstablished(crd *apiextensionsv1.CustomResourceDefinition) bool {
	return slices.ContainsFunc(crd.Status.Conditions, func(c apiextensionsv1.CustomResourceDefinitionCondition) bool {
		return c.Type == apiextensionsv1.Established && c.Status == apiextensionsv1.ConditionTrue
	})
}

var nameInUse = regexp.MustCompile(`"([^"]+)" is already in use`)

// isOutdatedConflict reports whether the conflict is about names that the CRD no longer asks for.
// Most servers give these conditions no observedGeneration, but the message quotes the names.
func isOutdatedConflict(crd *apiextensionsv1.CustomResourceDefinition, conflict apiextensionsv1.CustomResourceDefinitionCondition) bool {
	if conflict.ObservedGeneration != 0 {
		return conflict.ObservedGeneration < crd.Generation
	}
	names := crd.Spec.Names
	requested := append([]string{names.Plural, names.Singular, names.Kind, names.ListKind}, names.ShortNames...)
	quoted := nameInUse.FindAllStringSubmatch(conflict.Message, -1)
	return len(quoted) > 0 && !slices.ContainsFunc(quoted, func(match []string) bool { return slices.Contains(requested, match[1]) })
}
