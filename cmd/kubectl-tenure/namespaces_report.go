package main

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	namespaceMissing corev1.NamespacePhase = "Missing"
	namespaceDormant corev1.NamespacePhase = "Dormant"
	// shownHolders is how many objects of one namespace are listed without -o wide.
	shownHolders = 20
)

type namespacesReport struct {
	Items []namespaceStatus `json:"items"`

	now time.Time
}

type namespaceStatus struct {
	Name     string                `json:"name"`
	Status   corev1.NamespacePhase `json:"status"`
	Created  time.Time             `json:"created,omitzero"`
	Labels   labels.Set            `json:"labels,omitempty"`
	Deletion *deletion             `json:"deletion,omitempty"`
	// DormantIn are the records, as namespace/name, of the operators for which it is dormant.
	DormantIn []string `json:"dormantIn,omitempty"`
}

// deletion is what is known of why a namespace is still Terminating.
type deletion struct {
	Since time.Time `json:"since"`
	// Finalizers are the namespace's own, except for "kubernetes", which only waits for its contents.
	Finalizers []string `json:"finalizers,omitempty"`
	Holders    []holder `json:"holders"`
	// OtherObjects counts the objects without finalizers, which the namespace controller has yet to
	// delete.
	OtherObjects int `json:"otherObjects"`
	// Conditions are the problems that the namespace controller reports.
	Conditions []condition `json:"conditions,omitempty"`
	Unchecked  []unchecked `json:"unchecked,omitempty"`
}

type condition struct {
	Type    corev1.NamespaceConditionType `json:"type"`
	Message string                        `json:"message"`
}

// holder is an object that has finalizers, or is still being deleted, as a Pod is in its grace period.
type holder struct {
	Resource   string    `json:"resource"`
	Name       string    `json:"name"`
	Finalizers []string  `json:"finalizers,omitempty"`
	Deleted    time.Time `json:"deleted,omitzero"`
}

// unchecked is a resource, or an API version, that may have holders which could not be seen.
type unchecked struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

func namespaceStatusOf(namespace *corev1.Namespace) namespaceStatus {
	status := namespaceStatus{
		Name: namespace.Name, Status: corev1.NamespaceActive, Created: timestamp(namespace.CreationTimestamp.Time), Labels: namespace.Labels,
	}
	if namespace.DeletionTimestamp == nil {
		return status
	}
	d := &deletion{Since: timestamp(namespace.DeletionTimestamp.Time), Finalizers: namespace.Finalizers, Holders: []holder{}}
	for _, finalizer := range namespace.Spec.Finalizers {
		if finalizer != corev1.FinalizerKubernetes {
			d.Finalizers = append(d.Finalizers, string(finalizer))
		}
	}
	for _, c := range namespace.Status.Conditions {
		if c.Status == corev1.ConditionTrue {
			d.Conditions = append(d.Conditions, condition{c.Type, c.Message})
		}
	}
	status.Status, status.Deletion = corev1.NamespaceTerminating, d
	return status
}

func (n namespaceStatus) dormantIn(records []string) namespaceStatus {
	n.DormantIn = records
	if len(records) > 0 && n.Deletion == nil {
		n.Status = namespaceDormant
	}
	return n
}

func (r namespacesReport) describe(to *page) {
	if len(r.Items) == 0 {
		return
	}
	rows := [][]string{{"NAME", "STATUS", "AGE", "LABELS"}}
	for _, namespace := range r.Items {
		rows = append(rows, []string{namespace.Name, string(namespace.Status), age(namespace.Created, r.now), namespace.Labels.String()})
	}
	if !to.wide {
		for i := range rows {
			rows[i] = rows[i][:len(rows[i])-1]
		}
	}
	to.table("", rows)

	for _, namespace := range r.Items {
		if len(namespace.DormantIn) > 0 {
			to.line("")
			to.line("%s is deselected, and served for deletions only. ConfigMap %s says so.", namespace.Name, listSome(namespace.DormantIn, to.wide))
		}
		if d := namespace.Deletion; d != nil {
			to.line("")
			to.line("%s has been Terminating for %s.", namespace.Name, age(d.Since, r.now))
			d.describe(to)
		}
	}
}

func (d *deletion) describe(to *page) {
	if len(d.Holders) > 0 {
		d.describeHolders(to)
	}
	if len(d.Finalizers) > 0 {
		to.line("  The namespace itself has finalizers: %s", listSome(d.Finalizers, to.wide))
	}
	if len(d.Holders)+len(d.Finalizers)+len(d.Unchecked) == 0 {
		to.line("  No finalizer holds it.")
	}
	if d.OtherObjects > 0 {
		to.line("  The namespace controller has yet to delete %s without finalizers.", count(d.OtherObjects, "object"))
	}
	for _, c := range d.Conditions {
		// These two conditions only summarize the holders, which is useful if some could not be listed.
		isSummary := c.Type == corev1.NamespaceContentRemaining || c.Type == corev1.NamespaceFinalizersRemaining
		if !isSummary || len(d.Unchecked) > 0 {
			to.line("  Kubernetes reports: %s", abridge(c.Message, maxSentence))
		}
	}

	byReason := map[string][]string{}
	for _, u := range d.Unchecked {
		byReason[u.Reason] = append(byReason[u.Reason], u.Name)
	}
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		to.line("  Not checked (%s): %s", abridge(reason, maxSentence), listSome(byReason[reason], to.wide))
	}
}

func (d *deletion) describeHolders(to *page) {
	shown := d.Holders
	if !to.wide {
		shown = shown[:min(len(shown), shownHolders)]
	}
	rows := [][]string{{"HELD UP BY", "FINALIZERS"}}
	for _, h := range shown {
		finalizers := listSome(h.Finalizers, to.wide)
		if len(h.Finalizers) == 0 {
			finalizers = "<none>, but it is still shutting down"
		}
		rows = append(rows, []string{h.Resource + "/" + h.Name, finalizers})
	}
	to.table("  ", rows)
	if hidden := len(d.Holders) - len(shown); hidden > 0 {
		to.line("  and %d more, which -o wide shows", hidden)
	}
}
