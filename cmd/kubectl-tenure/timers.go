package main

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenure-operator/tenure/internal/inquiry"
)

// timersReport is the result of timers.
type timersReport struct {
	Items []timerStatus `json:"items"`
}

type timerStatus struct {
	timerName
	Kind     string   `json:"kind"`
	State    string   `json:"state"`
	Message  string   `json:"message,omitempty"`
	Replicas []string `json:"replicas"`
	// The counts are absent if no replica has answered.
	Tasks   *int `json:"tasks,omitempty"`
	Failing *int `json:"failing,omitempty"`
	Paused  *int `json:"paused,omitempty"`
}

func (p *plugin) timersCommand() *cobra.Command {
	var timeout time.Duration
	var allNamespaces bool
	command := &cobra.Command{
		Use:   "timers",
		Short: "List the timers, daemons and sources of all operators, with their counts",
		Long:  timersHelp,
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if timeout <= 0 || timeout > inquiry.Lifetime {
				return errAnswerTimeout
			}
			chosen := *p.kube.Namespace
			if allNamespaces {
				chosen = ""
			}
			return p.timers(command.Context(), chosen, timeout)
		},
	}
	command.Flags().BoolVarP(&allNamespaces, "all-namespaces", "A", false, "Look in every namespace, which is the default without -n")
	bindAnswerTimeout(command, &timeout)
	return command
}

func (p *plugin) timers(ctx context.Context, chosen string, timeout time.Duration) error {
	cfg, own, err := p.connect(ctx)
	if err != nil {
		return err
	}
	d, err := findTimers(ctx, cfg, chosen, own)
	if err != nil {
		return explain(err, "list on leases.coordination.k8s.io in all namespaces, or in the operator's, which -n names")
	}
	if d.partial != nil {
		p.note("You may not list Leases in all namespaces, so this is only %s. Choose another with -n.", d.where())
	}
	if len(d.timers) == 0 {
		p.note("No timers found in %s. %s", d.where(), whyNoLease)
	}

	err = d.ask(ctx, inquiry.Question{}, timeout)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	report := timersReport{Items: []timerStatus{}}
	for _, t := range d.timers {
		report.Items = append(report.Items, t.status())
	}
	return cmp.Or(p.print(report), err)
}

func (t *knownTimer) status() timerStatus {
	status := timerStatus{timerName: t.name(), Kind: t.Kind, State: string(stateActive), Replicas: []string{}}
	var total inquiry.Counts
	for _, answer := range t.answers {
		if answer.Counts != nil {
			status.Replicas = append(status.Replicas, answer.Replica)
			total.Tasks += answer.Counts.Tasks
			total.Failing += answer.Counts.Failing
			total.Paused += answer.Counts.Paused
		}
	}
	if len(status.Replicas) == 0 {
		reason, message := t.whySilent()
		status.State, status.Message = string(reason), message
		return status
	}
	slices.Sort(status.Replicas)
	status.Tasks, status.Failing, status.Paused = &total.Tasks, &total.Failing, &total.Paused
	if !t.isAnswered() {
		status.State, status.Message = "Partial", "No replica answered for some shards, so the counts lack their objects."
	}
	return status
}

func (r timersReport) describe(to *page) {
	if len(r.Items) == 0 {
		return
	}
	number := func(n *int) string {
		if n == nil {
			return "-"
		}
		return strconv.Itoa(*n)
	}
	rows := [][]string{{"NAMESPACE", "NAME", "TYPE", "KIND", "CONTROLS", "TASKS", "FAILING", "PAUSED", "STATE"}}
	if to.wide {
		rows[0] = append(rows[0], "LEASE", "REPLICAS")
	}
	var messages []string
	for _, t := range r.Items {
		obeys := "no"
		if t.Controls {
			obeys = "yes"
		}
		row := []string{t.Namespace, t.Name, string(t.Type), t.Kind, obeys, number(t.Tasks), number(t.Failing), number(t.Paused), t.State}
		if to.wide {
			row = append(row, t.Lease, cmp.Or(listSome(t.Replicas, true), "-"))
		}
		rows = append(rows, row)
		if message := t.State + ": " + t.Message; t.Message != "" && !slices.Contains(messages, message) {
			messages = append(messages, message)
		}
	}
	to.table("", rows)
	for _, message := range messages {
		to.line("%s", abridge(message, maxSentence))
	}
}
