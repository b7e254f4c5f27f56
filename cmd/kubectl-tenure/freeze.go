package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/pkg/peering"
)

// maxReason is the limit of peering.Freeze. It is checked here too, so that the error names the flag.
const maxReason = 400

// freezeReport is the result of freeze and of resume.
type freezeReport struct {
	Namespace string        `json:"namespace"`
	Name      string        `json:"name"`
	Result    freezeResult  `json:"result"`
	Freeze    *freezeStatus `json:"freeze,omitempty"`
}

type freezeResult string

const (
	resultFrozen    freezeResult = "Frozen"
	resultResumed   freezeResult = "Resumed"
	resultNotFrozen freezeResult = "NotFrozen"
)

func (r freezeReport) describe(to *page) {
	switch r.Result {
	case resultFrozen:
		to.line("%s is frozen until %s. To end that sooner:", r.Name, r.Freeze.Until.Format(time.RFC3339))
		to.line("  kubectl tenure resume %s -n %s", r.Name, r.Namespace)
	case resultResumed:
		to.line("%s resumed", r.Name)
	case resultNotFrozen:
		to.line("%s was not frozen", r.Name)
	}
}

func (p *plugin) freezeCommand() *cobra.Command {
	var opts peering.FreezeOptions
	var timeout time.Duration
	command := &cobra.Command{
		Use:     "freeze [NAME] --for DURATION [--reason TEXT]",
		Short:   "Stop the work of every replica for a while",
		Long:    freezeHelp,
		Example: `  kubectl tenure freeze rotation.tenure.dev -n tenure-system --for 30m --reason "restoring a backup"`,
		RunE: func(command *cobra.Command, args []string) error {
			name, err := electionName(args)
			switch {
			case err != nil:
				return err
			case opts.Duration <= 0 || opts.Duration > election.MaxDuration:
				return errors.New("set --for to how long the work must stay stopped, such as 30m")
			case timeout <= 0:
				return errors.New("set --timeout above zero, such as 2m")
			}
			if err := checkReason(opts.Reason); err != nil {
				return err
			}
			return p.freeze(command.Context(), name, opts, timeout)
		},
	}
	command.Flags().DurationVar(&opts.Duration, "for", 0, "How long the work stays stopped, such as 30m (required)")
	command.Flags().StringVar(&opts.Reason, "reason", "", "One line for the replicas' logs and Events")
	command.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "How long to wait for the work to stop before giving up")
	return command
}

func checkReason(reason string) error {
	if len(reason) > maxReason || !utf8.ValidString(reason) || strings.ContainsFunc(reason, unicode.IsControl) {
		return fmt.Errorf("set --reason to one line of text, of at most %d bytes", maxReason)
	}
	return nil
}

// connectToElection takes an empty name for the namespace's only election.
func (p *plugin) connectToElection(ctx context.Context, command, name string) (cfg *rest.Config, key types.NamespacedName, err error) {
	key.Name = name
	cfg, key.Namespace, err = p.connect(ctx)
	if err != nil || name != "" {
		return cfg, key, err
	}
	client, err := coordinationclient.NewForConfig(cfg)
	if err != nil {
		return nil, key, err
	}
	list, err := client.Leases(key.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, key, explain(err, "list on leases.coordination.k8s.io in namespace "+key.Namespace+", or to name the election")
	}
	var names []string
	for _, found := range election.Survey(list.Items) {
		names = append(names, found.Name)
	}
	switch len(names) {
	case 0:
		err = fmt.Errorf("namespace %s has no Tenure election; choose another with -n, or name the election; `kubectl tenure peers -A` lists them", key.Namespace)
	case 1:
		key.Name = names[0]
		return cfg, key, nil
	default:
		err = fmt.Errorf("name the election, since namespace %s has %d: %s", key.Namespace, len(names), listSome(names, false))
	}
	return nil, key, failure{err, exitUsage, fmt.Sprintf("See `kubectl tenure %s --help`.", command)}
}

func (p *plugin) freeze(ctx context.Context, name string, opts peering.FreezeOptions, timeout time.Duration) error {
	cfg, key, err := p.connectToElection(ctx, "freeze", name)
	if err != nil {
		return err
	}
	const verbs = "get, list, watch, create, update and delete"

	// Freeze would retry a wrong address or a refused login until the timeout.
	lock, err := readLock(ctx, cfg, key)
	switch {
	case err != nil:
		return explainLease(err, key, verbs)
	case lock.Frozen:
		p.note("Replacing the freeze by %q.", withFormerHolder(lock).Holder)
	case lock.Evicted():
		p.note("Someone else freed the lock of %q. Waiting until that peer has stopped working.", lock.Former.Holder)
	case lock.Holder != "" && lock.Instance == "":
		p.note("%q is not a Tenure peer and does not hand over. Waiting up to %s for it to stop.", lock.Holder, timeout)
	case lock.Holder == election.GroupHolder:
		p.note("Waiting for every shard to finish its work.")
	case lock.Holder != "":
		p.note("Waiting for %q to finish its work.", lock.Holder)
	}

	gaveUp := fmt.Errorf("gave up after %s", timeout)
	waiting, cancel := context.WithTimeoutCause(ctx, timeout, gaveUp)
	defer cancel()
	if err := peering.Freeze(waiting, cfg, key, opts); errors.Is(err, gaveUp) {
		return failure{err, exitNotFrozen, fmt.Sprintf(
			"Do not count on the work having stopped. See `kubectl tenure peers %s -n %s`, or raise --timeout.", key.Name, key.Namespace)}
	} else if err != nil {
		return explainLease(err, key, verbs)
	}
	freeze := &freezeStatus{Reason: opts.Reason, Until: timestamp(time.Now().Add(opts.Duration))}
	return p.print(freezeReport{Namespace: key.Namespace, Name: key.Name, Result: resultFrozen, Freeze: freeze})
}

func readLock(ctx context.Context, cfg *rest.Config, key types.NamespacedName) (*election.Lock, error) {
	client, err := coordinationclient.NewForConfig(cfg)
	if err != nil {
		return nil, err
	}
	lease, err := client.Leases(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	lock, _ := election.DecodeLock(lease) // the lock is usable even if the Lease is malformed
	return lock, nil
}

func (p *plugin) resumeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "resume [NAME]",
		Short:   "End a freeze, whoever made it",
		Long:    resumeHelp,
		Example: "  kubectl tenure resume rotation.tenure.dev -n tenure-system",
		RunE: func(command *cobra.Command, args []string) error {
			name, err := electionName(args)
			if err != nil {
				return err
			}
			return p.resume(command.Context(), name)
		},
	}
}

func (p *plugin) resume(ctx context.Context, name string) error {
	cfg, key, err := p.connectToElection(ctx, "resume", name)
	if err != nil {
		return err
	}
	result := resultResumed
	if err := peering.Resume(ctx, cfg, key); errors.Is(err, peering.ErrNotFrozen) {
		result = resultNotFrozen
	} else if err != nil {
		return explainLease(err, key, "get and update")
	}
	return p.print(freezeReport{Namespace: key.Namespace, Name: key.Name, Result: result})
}

func explainLease(err error, key types.NamespacedName, verbs string) error {
	if apierrors.IsNotFound(err) {
		return noSuchElection(key.Name, "namespace "+key.Namespace)
	}
	return explain(err, verbs+" on leases.coordination.k8s.io in namespace "+key.Namespace)
}
