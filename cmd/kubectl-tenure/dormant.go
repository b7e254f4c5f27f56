package main

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tenure-operator/tenure/internal/nsrecord"
)

// dormancies are what the operators' records say.
type dormancies struct {
	// records has, for each dormant namespace, the ConfigMaps that say so.
	records map[string][]string
	// ofSelection is whether those belong to operators with the very selection that was asked for.
	ofSelection bool
}

// readDormant looks in all namespaces, or else in the user's own. Without either permission it finds nothing.
func readDormant(ctx context.Context, client coreclient.ConfigMapsGetter, own string, wanted selection) (dormancies, error) {
	labelled := metav1.ListOptions{LabelSelector: nsrecord.Label}
	list, err := client.ConfigMaps(metav1.NamespaceAll).List(ctx, labelled)
	if apierrors.IsForbidden(err) {
		list, err = client.ConfigMaps(own).List(ctx, labelled)
	}
	if apierrors.IsForbidden(err) {
		return dormancies{}, nil
	}
	if err != nil {
		return dormancies{}, err
	}

	var labelsText string
	if wanted.labels != nil {
		labelsText = wanted.labels.String()
	}
	id := nsrecord.SelectionID(wanted.patterns.String(), labelsText, wanted.matchAny)
	isOfSelection := func(record corev1.ConfigMap) bool { return nsrecord.ReadNotes(record.Data).Selection == id }
	found := dormancies{records: map[string][]string{}, ofSelection: slices.ContainsFunc(list.Items, isOfSelection)}
	for _, record := range list.Items {
		if found.ofSelection && !isOfSelection(record) {
			continue
		}
		for _, name := range nsrecord.ReadNotes(record.Data).Dormant {
			found.records[name] = append(found.records[name], record.Namespace+"/"+record.Name)
		}
	}
	return found, nil
}
