package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

// peers is one run of the command of that name.
type peers struct {
	*plugin
	name                 string
	allNamespaces, watch bool

	options metav1.ListOptions
	where   string
}

func (p *plugin) peersCommand() *cobra.Command {
	c := &peers{plugin: p}
	command := &cobra.Command{
		Use:   "peers [NAME]",
		Short: "Show who is active, and why each standby waits",
		Long:  peersHelp,
		Example: `  kubectl tenure peers --all-namespaces
  kubectl tenure peers rotation.tenure.dev -n tenure-system --watch`,
		RunE: func(command *cobra.Command, args []string) (err error) {
			c.name, err = electionName(args)
			if err != nil {
				return err
			}
			return c.run(command.Context())
		},
	}
	command.Flags().BoolVarP(&c.allNamespaces, "all-namespaces", "A", false, "Look in every namespace")
	command.Flags().BoolVarP(&c.watch, "watch", "w", false, "Print again after each change")
	return command
}

// electionName returns "" if there is no argument.
func electionName(args []string) (string, error) {
	switch {
	case len(args) == 0:
		return "", nil
	case len(args) > 1:
		return "", fmt.Errorf("name one election, not %q", args)
	case strings.Contains(args[0], "/"):
		return "", fmt.Errorf("%q cannot name a Lease; use the operator's leader election ID, and -n for its namespace; "+
			"for one object's timers, use `kubectl tenure pause` or `unpause`", args[0])
	case len(validation.IsDNS1123Subdomain(args[0])) > 0:
		return "", fmt.Errorf("%q cannot name a Lease; use the operator's leader election ID, and -n for its namespace", args[0])
	default:
		return args[0], nil
	}
}

func (c *peers) run(ctx context.Context) error {
	cfg, namespace, err := c.connect(ctx)
	if err != nil {
		return err
	}
	c.where = "namespace " + namespace
	if c.allNamespaces {
		namespace, c.where = metav1.NamespaceAll, "any namespace"
		c.options.FieldSelector = "metadata.namespace!=" + corev1.NamespaceNodeLease
	}
	client, err := coordinationclient.NewForConfig(cfg)
	if err != nil {
		return err
	}

	// No label selector: a lock that only the built-in election has written has no label.
	list, err := client.Leases(namespace).List(ctx, c.options)
	if err != nil {
		return c.explain(err)
	}
	report := c.reportOn(list.Items)
	if len(report.Items) == 0 {
		if c.name != "" && !c.watch {
			return noSuchElection(c.name, c.where)
		}
		c.explainEmptyResult(list.Items)
	}
	if c.watch {
		return c.follow(ctx, cfg, namespace, list.Items)
	}
	return c.print(report)
}

func (c *peers) reportOn(leases []coordinationv1.Lease) electionsReport {
	now := time.Now()
	return electionsReport{Items: electionStatuses(leases, c.name, now), now: now, showNamespace: c.allNamespaces}
}

func (c *peers) explain(err error) error {
	where := c.where
	if c.allNamespaces {
		where = "all namespaces; or choose one with -n"
	}
	return explain(err, "list, and for --watch also watch, on leases.coordination.k8s.io in "+where)
}

func (c *peers) explainEmptyResult(leases []coordinationv1.Lease) {
	switch {
	case c.name != "":
		c.note("There is no election %q in %s yet.", c.name, c.where)
	case c.allNamespaces:
		c.note("No Tenure elections found in %s.", c.where)
	case len(leases) == 0:
		c.note("No Tenure elections found in %s. Choose another with -n, or try --all-namespaces.", c.where)
	default:
		names := make([]string, len(leases))
		for i, lease := range leases {
			names[i] = lease.Name
		}
		c.note("No Tenure elections found in %s. To see who holds another Lease there, name it: %s", c.where, listSome(names, false))
	}
}
