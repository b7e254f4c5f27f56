package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tenure-operator/tenure/internal/nspattern"
)

// selection is an operator's --namespaces, --namespace-labels and --namespace-match-any.
type selection struct {
	patterns nspattern.List
	labels   labels.Selector
	matchAny bool
}

func (p *plugin) namespacesCommand() *cobra.Command {
	var selector string
	var matchAny bool
	command := &cobra.Command{
		Use:   "namespaces PATTERNS [-l SELECTOR]",
		Short: "Show what a selection matches, and what holds up Terminating namespaces",
		Long:  namespacesHelp,
		Example: `  kubectl tenure namespaces 'team-*,!team-legacy'
  kubectl tenure namespaces -l tier=production`,
		RunE: func(command *cobra.Command, args []string) error {
			wanted, err := parseSelection(args, selector, matchAny)
			if err != nil {
				return err
			}
			return p.namespaces(command.Context(), wanted)
		},
	}
	command.Flags().StringVarP(&selector, "selector", "l", "", "Label selector that a namespace must match too, as for --namespace-labels")
	command.Flags().BoolVar(&matchAny, "match-any", false, "Select what matches either the patterns or the selector, as for --namespace-match-any")
	return command
}

func parseSelection(patterns []string, selector string, matchAny bool) (c selection, err error) {
	c.matchAny = matchAny
	c.patterns, err = nspattern.ParseInput(patterns...)
	if err != nil {
		return c, fmt.Errorf("%w; quote patterns, or the shell expands them", err)
	}
	if strings.TrimSpace(selector) != "" {
		c.labels, err = labels.Parse(selector)
		if err != nil {
			return c, fmt.Errorf("--selector %q is not a label selector, such as tier=production: %w", selector, err)
		}
	}
	if c.patterns.Empty() && c.labels == nil {
		return c, errors.New("give patterns or --selector; '*' matches every namespace")
	}
	return c, nil
}

func (c selection) match(namespace *corev1.Namespace) bool {
	named := c.patterns.Match(namespace.Name)
	if c.labels == nil {
		return named
	}
	labelled := c.labels.Matches(labels.Set(namespace.Labels))
	if c.matchAny || c.patterns.Empty() {
		return named || labelled
	}
	return named && labelled
}

func (p *plugin) namespaces(ctx context.Context, wanted selection) error {
	cfg, own, err := p.connect(ctx)
	if err != nil {
		return err
	}
	client, err := coreclient.NewForConfig(cfg)
	if err != nil {
		return err
	}
	existing, err := readNamespaces(ctx, client.Namespaces(), wanted)
	if err != nil {
		return explain(err, "list on namespaces; for literal names, get on each is enough")
	}

	dormant, err := readDormant(ctx, client, own, wanted)
	if err != nil {
		return err
	}

	report := namespacesReport{Items: selectNamespaces(existing, wanted, dormant), now: time.Now()}
	if err := findHolders(ctx, cfg, report.Items); err != nil {
		return err
	}
	if len(report.Items) == 0 {
		p.note("No namespace matches.")
	}
	if err := p.print(report); err != nil {
		return err
	}
	if slices.ContainsFunc(report.Items, func(n namespaceStatus) bool { return n.Deletion != nil && len(n.Deletion.Unchecked) > 0 }) {
		return failure{
			errors.New("some kinds could not be checked, so more may be holding a namespace up"), exitIncomplete,
			"It takes list on each kind in that namespace. `kubectl get apiservices` shows an API that is down.",
		}
	}
	return nil
}

// readNamespaces returns the existing namespaces that are wanted, and perhaps others.
func readNamespaces(ctx context.Context, client coreclient.NamespaceInterface, wanted selection) ([]corev1.Namespace, error) {
	list, err := client.List(ctx, metav1.ListOptions{})
	if err == nil {
		return list.Items, nil
	}
	names, onlyNames := wanted.patterns.Names()
	if !apierrors.IsForbidden(err) || !onlyNames || wanted.labels != nil && (wanted.matchAny || wanted.patterns.Empty()) {
		return nil, err
	}
	var found []corev1.Namespace
	for _, name := range names {
		if namespace, err := client.Get(ctx, name, metav1.GetOptions{}); err == nil {
			found = append(found, *namespace)
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return found, nil
}

func selectNamespaces(existing []corev1.Namespace, wanted selection, dormant dormancies) []namespaceStatus {
	selected := []namespaceStatus{}
	missing, _ := wanted.patterns.Names()
	for i := range existing {
		missing = slices.DeleteFunc(missing, func(name string) bool { return name == existing[i].Name })
		if records := dormant.records[existing[i].Name]; wanted.match(&existing[i]) || dormant.ofSelection && len(records) > 0 {
			selected = append(selected, namespaceStatusOf(&existing[i]).dormantIn(records))
		}
	}
	// A literal name that does not exist is a typo, or a namespace that will be created later.
	for _, name := range missing {
		selected = append(selected, namespaceStatus{Name: name, Status: namespaceMissing})
	}
	slices.SortFunc(selected, func(a, b namespaceStatus) int { return cmp.Compare(a.Name, b.Name) })
	return selected
}
