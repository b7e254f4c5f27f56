package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure-operator/tenure/internal/checkpoint"
	"github.com/tenure-operator/tenure/internal/inquiry"
)

// This file finds timers by their Leases, and asks the replicas that run them.

const (
	// A replica answers within milliseconds, so these count only when none does. If its election says that
	// nobody works, there is less cause to wait.
	answerTimeout, idleAnswerTimeout = 3 * time.Second, 300 * time.Millisecond

	whyNoLease = "A timer has no Lease, and so is not known, if its operator has never been active, may not write Leases, or has the first release of Tenure. If the Lease was deleted, restart the operator."
)

// knownTimer is a timer's Lease, and what has been learnt of it.
type knownTimer struct {
	checkpoint.Owner
	lease *coordinationv1.Lease

	// election is nil if there is none, or it cannot be read.
	election *electionStatus
	answers  []inquiry.Answer
	// askErr is why the replicas could not be asked.
	askErr error
}

// directory is the timers that the user can see.
type directory struct {
	client coordinationclient.LeasesGetter
	timers []*knownTimer
	// namespace is empty if all were searched. partial is why others were not, although the user named none.
	namespace string
	partial   error
}

// findTimers looks in the chosen namespace. With none it looks in all, or else in the user's own.
func findTimers(ctx context.Context, cfg *rest.Config, chosen, own string) (*directory, error) {
	client, err := coordinationclient.NewForConfig(cfg)
	if err != nil {
		return nil, err
	}
	d, labelled := &directory{client: client, namespace: chosen}, metav1.ListOptions{LabelSelector: checkpoint.Selector}
	list, err := client.Leases(chosen).List(ctx, labelled)
	if chosen == "" && apierrors.IsForbidden(err) {
		d.namespace, d.partial = own, err
		list, err = client.Leases(own).List(ctx, labelled)
	}
	if err != nil {
		return nil, cmp.Or(d.partial, err)
	}
	for i := range list.Items {
		d.timers = append(d.timers, &knownTimer{Owner: checkpoint.OwnerOf(&list.Items[i]), lease: &list.Items[i]})
	}
	slices.SortStableFunc(d.timers, func(a, b *knownTimer) int {
		return cmp.Or(cmp.Compare(a.lease.Namespace, b.lease.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return d, nil
}

// findTimers returns those of the set's kind and names, which may be none.
func (s *objectSet) findTimers(ctx context.Context) (*directory, error) {
	d, err := findTimers(ctx, s.cfg, s.operatorNamespace, s.ownNamespace)
	if err == nil {
		d.timers = slices.DeleteFunc(d.timers, func(t *knownTimer) bool {
			return t.Kind != s.kind() || len(s.timers) > 0 && !slices.ContainsFunc(s.timers, t.isNamed)
		})
		if len(d.timers) == 0 {
			err = d.partial
		}
	}
	return d, explain(err, "list on leases.coordination.k8s.io in all namespaces, or in the operator's, which --operator-namespace names")
}

func (t *knownTimer) isNamed(name string) bool { return strings.EqualFold(t.Name, name) }

func (d *directory) where() string {
	if d.namespace == "" {
		return "any namespace"
	}
	return "namespace " + d.namespace
}

func (d *directory) noTimer(set *objectSet, name string) error {
	if name != "" {
		name = fmt.Sprintf(" %q", name)
	}
	return fmt.Errorf("%s has no timer%s in %s", set.kind(), name, d.where())
}

// ask puts a question to the operators of all namespaces at once. A timeout of zero is the default.
func (d *directory) ask(ctx context.Context, q inquiry.Question, timeout time.Duration) error {
	byNamespace := map[string][]*knownTimer{}
	for _, t := range d.timers {
		byNamespace[t.lease.Namespace] = append(byNamespace[t.lease.Namespace], t)
	}
	var asking sync.WaitGroup
	for namespace, timers := range byNamespace {
		asking.Go(func() {
			d.readElections(ctx, timers)
			patience := idleAnswerTimeout
			if slices.ContainsFunc(timers, (*knownTimer).mayBeActive) {
				patience = cmp.Or(timeout, answerTimeout)
			}
			enough := func(answers []inquiry.Answer) bool {
				share(answers, timers)
				return !slices.ContainsFunc(timers, func(t *knownTimer) bool { return !t.isAnswered() })
			}
			answers, err := inquiry.Ask(ctx, d.client.Leases(namespace), q, patience, enough)
			share(answers, timers)
			for _, t := range timers {
				t.askErr = explain(err, "create, watch and delete on leases.coordination.k8s.io in namespace "+namespace)
			}
		})
	}
	asking.Wait()

	for _, t := range d.timers {
		if cause, ok := errors.AsType[failure](t.askErr); ok {
			return failure{fmt.Errorf("could not ask the operator: %w", cause.error), exitIncomplete, cause.advice}
		}
	}
	return nil
}

func share(answers []inquiry.Answer, timers []*knownTimer) {
	for _, t := range timers {
		t.answers = slices.DeleteFunc(slices.Clone(answers), func(a inquiry.Answer) bool { return a.Lease != t.lease.Name })
	}
}

// readElections leaves out what it cannot read, since an election only explains why there is no answer.
func (d *directory) readElections(ctx context.Context, timers []*knownTimer) {
	leases := map[string][]coordinationv1.Lease{}
	for _, t := range timers {
		namespace := t.Election.Namespace
		if _, read := leases[namespace]; !read && namespace != "" {
			leases[namespace] = nil
			if list, err := d.client.Leases(namespace).List(ctx, metav1.ListOptions{LabelSelector: "tenure.dev/role notin (timer,question)"}); err == nil {
				leases[namespace] = list.Items
			}
		}
		if found := electionStatuses(leases[namespace], t.Election.Name, time.Now()); len(found) > 0 {
			t.election = &found[0]
		}
	}
}

// mayBeActive is true for an expired election, since only the user's clock says that it is.
func (t *knownTimer) mayBeActive() bool {
	return t.election == nil || t.election.State != stateFrozen && t.election.State != stateVacant
}

// isAnswered reports whether the object's owner has answered, or every shard has been counted.
func (t *knownTimer) isAnswered() bool {
	shards := 0
	for _, answer := range t.answers {
		if answer.Counts != nil {
			shards += answer.Counts.Shards
		}
		if answer.Task != nil || answer.Counts != nil && shards >= answer.Counts.AllShards {
			return true
		}
	}
	return false
}

// whySilent says why no replica has answered.
func (t *knownTimer) whySilent() (inquiry.Reason, string) {
	const causes = "is starting or has just stopped, may not watch Leases, or no longer has this timer"
	switch e := t.election; {
	case e != nil && e.State == stateFrozen:
		sentence := fmt.Sprintf("The election %s is frozen", e.Name)
		if !e.Freeze.Until.IsZero() {
			sentence += " until " + e.Freeze.Until.Format(time.RFC3339)
		}
		if e.Freeze.Reason != "" {
			sentence += fmt.Sprintf(" (%q)", e.Freeze.Reason)
		}
		return inquiry.Frozen, fmt.Sprintf("%s; `kubectl tenure resume %s -n %s` ends that.", sentence, e.Name, e.Namespace)
	case !t.mayBeActive(), e != nil && e.State == stateExpired && t.askErr == nil:
		return inquiry.NoOperator, fmt.Sprintf("No operator is running: no replica holds the election %s in namespace %s.", e.Name, e.Namespace)
	case t.askErr != nil:
		return inquiry.Unanswered, "The operator could not be asked."
	case e != nil && e.Shards > 0:
		return inquiry.Unanswered, fmt.Sprintf("No replica answered: the shard is moving or has no owner, or its replica %s; see `kubectl tenure shards %s -n %s`.", causes, e.Name, e.Namespace)
	case e != nil:
		return inquiry.Unanswered, fmt.Sprintf("%q holds the election %s, but did not answer: it %s.", e.Holder, e.Name, causes)
	default:
		return inquiry.NoOperator, fmt.Sprintf("No operator answered: none is running in namespace %s, or it %s. If the timer has gone or now selects other objects, delete its Lease %s.", t.lease.Namespace, causes, t.lease.Name)
	}
}
