package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
)

const stateLeaving state = "Leaving"

type shardsReport struct {
	Namespace  string    `json:"namespace"`
	Name       string    `json:"name"`
	Count      int       `json:"count"`
	By         shard.Key `json:"by"`
	Hash       string    `json:"hash"`
	Singletons []string  `json:"singletons,omitempty"`
	// Leader is empty if nobody leads.
	Leader  string         `json:"leader"`
	Members []memberStatus `json:"members"`
	Unowned []int          `json:"unowned"`
	Keys    []keyStatus    `json:"keys,omitempty"`
}

type memberStatus struct {
	Identity string `json:"identity"`
	State    state  `json:"state"`
	Leader   bool   `json:"leader,omitempty"`
	Shards   []int  `json:"shards"`
	// Draining has the shards that are slow to move away, and Surplus counts all that have yet to.
	Draining []int `json:"draining,omitempty"`
	Surplus  int   `json:"surplus,omitempty"`
}

type keyStatus struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Shard is absent for a key that is the leader's.
	Shard *int   `json:"shard,omitempty"`
	Owner string `json:"owner"`
	Term  int64  `json:"term,omitempty"`
	State state  `json:"state"`
}

func withoutLeader(numbers []int) []int {
	return slices.DeleteFunc(append([]int{}, numbers...), func(number int) bool { return number == shard.Leader })
}

func shardsReportOn(namespace string, e *election.Election, keys []types.NamespacedName, ofSingleton bool, now time.Time) shardsReport {
	plan := e.Assignment
	report := shardsReport{
		Namespace: namespace, Name: e.Name, Count: plan.Count, By: plan.By, Hash: shard.Hash,
		Singletons: strings.FieldsFunc(plan.Singletons, func(r rune) bool { return r == ',' }),
		Members:    []memberStatus{}, Unowned: withoutLeader(plan.Owned("")),
	}
	var recipients []string
	for _, member := range plan.Members {
		status := memberStatusOf(e, member, now)
		if status.Leader {
			report.Leader = member.Identity
		}
		if status.State == stateActive {
			recipients = append(recipients, member.Instance)
		}
		report.Members = append(report.Members, status)
	}
	moves := plan.Moves(recipients)
	for i, member := range plan.Members {
		if len(recipients) > 0 && !slices.Contains(recipients, member.Instance) {
			report.Members[i].Surplus = len(report.Members[i].Shards)
		}
		for _, move := range moves {
			if move.From == member.Instance {
				report.Members[i].Surplus += move.Count
			}
		}
	}

	for _, key := range keys {
		number := plan.Of(key)
		if ofSingleton {
			number = shard.Leader
		}
		grant := plan.Grant(number)
		status := keyStatus{Namespace: key.Namespace, Name: key.Name, Term: grant.Term, State: stateVacant}
		if number != shard.Leader {
			status.Shard = &number
		}
		if i := slices.IndexFunc(plan.Members, func(m shard.Member) bool { return m.Instance == grant.Owner }); i >= 0 {
			status.Owner, status.State = report.Members[i].Identity, report.Members[i].State
		}
		report.Keys = append(report.Keys, status)
	}
	return report
}

func memberStatusOf(e *election.Election, member shard.Member, now time.Time) memberStatus {
	status := memberStatus{
		Identity: member.Identity, State: stateSilent, Shards: withoutLeader(e.Assignment.Owned(member.Instance)),
		Leader: e.Assignment.Grant(shard.Leader).Owner == member.Instance,
	}
	i := slices.IndexFunc(e.Candidates, func(c *election.Candidate) bool { return c.Instance == member.Instance && c.Heartbeat != nil })
	if i < 0 || e.Candidates[i].Heartbeat.Fenced || overdue(e.Candidates[i].Renewed, e.Candidates[i].Duration, now) {
		return status
	}
	status.State = stateLeaving
	if member.Available {
		status.State = stateActive
	}
	// The heartbeat may be older than the assignment.
	status.Draining = slices.DeleteFunc(slices.Clone(e.Candidates[i].Heartbeat.Draining), func(number int) bool {
		return !slices.Contains(status.Shards, number)
	})
	return status
}

func (r shardsReport) describe(to *page) {
	if len(r.Keys) > 0 {
		r.describeKeys(to)
		return
	}
	settings := shard.Settings{Layout: shard.Layout{Count: r.Count, By: r.By}, Singletons: strings.Join(r.Singletons, ",")}
	to.line("%s has %s.", r.Name, abridge(settings.String(), maxSentence))
	rows := [][]string{{"PEER", "STATE", "LEADER", "SHARE", "SHARDS"}}
	for _, m := range r.Members {
		leader := "-"
		if m.Leader {
			leader = "yes"
		}
		rows = append(rows, []string{m.Identity, string(m.State), leader, strconv.Itoa(len(m.Shards)), ranges(m.Shards, to.wide)})
	}
	if len(r.Unowned) > 0 {
		rows = append(rows, []string{"<none>", string(stateVacant), "-", strconv.Itoa(len(r.Unowned)), ranges(r.Unowned, to.wide)})
	}
	to.table("", rows)

	for _, m := range r.Members {
		who := abridge(m.Identity, maxName)
		if len(m.Draining) > 0 {
			to.line("Moving: %q waits for work to return in %s: %s", who, count(len(m.Draining), "shard"), ranges(m.Draining, to.wide))
		}
		if waiting := m.Surplus - len(m.Draining); waiting > 0 {
			to.line("To move: %s of %q", count(waiting, "shard"), who)
		}
	}
}

func (r shardsReport) describeKeys(to *page) {
	rows := [][]string{{"NAMESPACE", "NAME", "SHARD", "OWNER", "TERM", "STATE"}}
	for _, key := range r.Keys {
		number := "leader"
		if key.Shard != nil {
			number = strconv.Itoa(*key.Shard)
		}
		rows = append(rows, []string{cmp.Or(key.Namespace, "-"), cmp.Or(key.Name, "-"), number, cmp.Or(key.Owner, "<none>"), strconv.FormatInt(key.Term, 10), string(key.State)})
	}
	to.table("", rows)
}

// ranges writes sorted numbers as in "0-3,7". Unless all is true it stops after about a line.
func ranges(numbers []int, all bool) string {
	const few = 16
	var parts []string
	for start := 0; start < len(numbers); {
		if !all && len(parts) == few {
			return fmt.Sprintf("%s and %d more", strings.Join(parts, ","), len(numbers)-start)
		}
		end := start + 1
		for end < len(numbers) && numbers[end] == numbers[end-1]+1 {
			end++
		}
		part := strconv.Itoa(numbers[start])
		if end-start > 1 {
			part += "-" + strconv.Itoa(numbers[end-1])
		}
		parts, start = append(parts, part), end
	}
	return cmp.Or(strings.Join(parts, ","), "-")
}
