package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
)

// The values of --work.
const shardedWork, singletonWork = "sharded", "singleton"

func (p *plugin) shardsCommand() *cobra.Command {
	var ownerOf []string
	var work string
	command := &cobra.Command{
		Use:   "shards [NAME]",
		Short: "Show which replica has which shards, and who owns a namespace or an object",
		Long:  shardsHelp,
		Example: `  kubectl tenure shards -n tenure-system
  kubectl tenure shards -n tenure-system --owner-of default/example`,
		RunE: func(command *cobra.Command, args []string) error {
			name, err := electionName(args)
			if err != nil {
				return err
			}
			if work != "" && (len(ownerOf) == 0 || work != shardedWork && work != singletonWork) {
				return errors.New("set --work to sharded or singleton, and use it with --owner-of")
			}
			keys := make([]types.NamespacedName, len(ownerOf))
			for i, text := range ownerOf {
				keys[i], err = parseKey(text)
				if err != nil {
					return err
				}
			}
			return p.shards(command.Context(), name, keys, work)
		},
	}
	command.Flags().StringArrayVar(&ownerOf, "owner-of", nil, "Show only who owns NAMESPACE, NAMESPACE/NAME, or /NAME of a cluster-scoped object; may be repeated")
	command.Flags().StringVar(&work, "work", "", "With --owner-of, whether you mean sharded or singleton controllers and timers; needed if there are singletons")
	return command
}

func parseKey(text string) (types.NamespacedName, error) {
	namespace, name, hasName := strings.Cut(text, "/")
	if text == "" || hasName && (name == "" || strings.Contains(name, "/")) || namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
		return types.NamespacedName{}, fmt.Errorf("--owner-of is %q; use NAMESPACE, NAMESPACE/NAME, or /NAME for a cluster-scoped object, with no kind", text)
	}
	return types.NamespacedName{Namespace: namespace, Name: name}, nil
}

func (p *plugin) shards(ctx context.Context, name string, keys []types.NamespacedName, work string) error {
	cfg, namespace, err := p.connect(ctx)
	if err != nil {
		return err
	}
	client, err := coordinationclient.NewForConfig(cfg)
	if err != nil {
		return err
	}
	list, err := client.Leases(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return explain(err, "list on leases.coordination.k8s.io in namespace "+namespace)
	}

	found, err := chooseSharded(electionsIn(list.Items, name), name, namespace)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(keys, func(key types.NamespacedName) bool { return key.Name == "" }); i >= 0 && work != singletonWork && found.Assignment.By == shard.ByObject {
		return failure{fmt.Errorf("the election is sharded by object, so the namespace %q has no one owner", keys[i].Namespace), exitUsage,
			"Name an object, as in --owner-of NAMESPACE/NAME."}
	}
	for _, key := range keys {
		if err := p.checkKey(ctx, cfg, key); err != nil {
			return err
		}
	}
	if singletons := found.Assignment.Singletons; len(keys) > 0 && singletons != "" && work == "" {
		return failure{fmt.Errorf("an object has two owners: the leader for the singletons (%s), and that of its shard for all other work", abridge(singletons, maxSentence)),
			exitUsage, "Add --work=singleton or --work=sharded. For an object's timers, use `kubectl tenure explain TYPE/NAME`."}
	}
	return p.print(shardsReportOn(namespace, found, keys, work == singletonWork, time.Now()))
}

// checkKey catches TYPE/NAME, which other commands take, and which has a shard like any other text.
func (p *plugin) checkKey(ctx context.Context, cfg *rest.Config, key types.NamespacedName) error {
	const advice = "--owner-of takes NAMESPACE/NAME, not TYPE/NAME. For an object's timers, use `kubectl tenure explain TYPE/NAME`."
	client, err := coreclient.NewForConfig(cfg)
	if err != nil || key.Namespace == "" {
		return err
	}
	_, err = client.Namespaces().Get(ctx, key.Namespace, metav1.GetOptions{})
	switch {
	case err == nil:
	case apierrors.IsNotFound(err) && key.Name == "":
		p.note("Warning: there is no namespace %q yet.", key.Namespace)
	case apierrors.IsNotFound(err):
		return failure{fmt.Errorf("there is no namespace %q", key.Namespace), exitUsage, advice}
	case key.Name != "":
		if _, unknown := mappingOf(cfg, key.Namespace); unknown == nil {
			return failure{fmt.Errorf("%q is a type, and may not be a namespace: %w", key.Namespace, err), exitUsage, advice}
		}
	}
	return nil
}

// chooseSharded returns the one election whose lock sharded replicas hold.
func chooseSharded(elections []*election.Election, name, namespace string) (*election.Election, error) {
	if name != "" && len(elections) == 0 {
		return nil, noSuchElection(name, "namespace "+namespace)
	}
	frozen := slices.IndexFunc(elections, func(e *election.Election) bool { return e.Lock.Frozen })
	sharded := slices.DeleteFunc(slices.Clone(elections), func(e *election.Election) bool { return e.Assignment == nil })
	switch len(sharded) {
	case 0:
		if frozen >= 0 {
			return nil, failure{fmt.Errorf("%s is frozen, so no replica has a shard", elections[frozen].Name), exitNotFound,
				fmt.Sprintf("See why with `kubectl tenure peers -n %s`.", namespace)}
		}
		return nil, failure{fmt.Errorf("no sharded replicas hold %s in namespace %s", lockNamed(name), namespace), exitNotFound,
			"Find the operator with `kubectl tenure peers -A`, and choose its namespace with -n. It is sharded if it has --peering-shards."}
	case 1:
		return sharded[0], nil
	default:
		var names []string
		for _, e := range sharded {
			names = append(names, e.Name)
		}
		return nil, failure{fmt.Errorf("namespace %s has %d sharded elections", namespace, len(names)), exitUsage, "Name one of them: " + listSome(names, false)}
	}
}

func lockNamed(name string) string {
	if name == "" {
		return "a lock"
	}
	return "the lock of " + name
}
