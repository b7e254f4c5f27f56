package main

import (
	"context"
	"path/filepath"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/test/naive"
)

var (
	referenceLock = types.NamespacedName{Namespace: rig.Namespace, Name: "chaos"}
	naiveLock     = types.NamespacedName{Namespace: rig.Namespace, Name: "naive"}
)

// deployment says how to run one operator.
type deployment struct {
	lock      types.NamespacedName
	podPrefix string
	// program and user are nil for the reference operator.
	program   *rig.Program
	user      *tenuretest.User
	templates []podTemplate
	// args are for every process, visitors too.
	args    []string
	sharded bool
	// These are parts of paths: of the kind that it reconciles, the kind that it creates, and the
	// one of those whose watch can get a 410.
	primary, owned, uncached string
}

type podTemplate struct {
	priority  int
	onTermEnd peering.TermEnd
	args      []string
}

func referenceDeployment(opts options) deployment {
	template := podTemplate{priority: basePriority, args: []string{
		"--namespaces=stable-*,churn-*", "--namespace-labels=" + servedLabel, "--namespace-record=" + rig.Namespace + "/served-namespaces",
		"--namespace-watch=" + opts.watch,
	}}
	return deployment{
		lock: referenceLock, podPrefix: "pod", templates: []podTemplate{template, template, template},
		primary: "/rotations", owned: "/secrets", uncached: "/rotations",
	}
}

// naiveDeployment mixes both ends of a term and both caches. The pod that exits leads first, so
// that a short run ends one of its terms too.
func naiveDeployment(ctx context.Context, r *rig.Rig, opts options) (deployment, error) {
	path := opts.naive
	if path == "" {
		path = filepath.Join(r.Dir, "naive")
		if err := rig.Build(ctx, path, "./test/naive/cmd"); err != nil {
			return deployment{}, err
		}
	}
	user, err := r.Cluster.NewUser(ctx, "naive", tenuretest.Grant{Rules: naive.Rules()}, tenuretest.Grant{Namespace: naiveLock.Namespace, Rules: []rbacv1.PolicyRule{
		testkit.Rule(coordinationv1.Resource("leases"), "get", "list", "watch", "create", "update", "delete"),
	}})
	const stepGap = "--step-gap=500ms"
	namespaces := strings.Join(append(bulkNamespaces(opts.population), parentNamespace), ",")
	return deployment{
		lock: naiveLock, podPrefix: "naive", user: user,
		program: &rig.Program{
			Path: path, Args: []string{"--outage-file=" + outageFile(r), "--namespace-watch=" + opts.watch},
			Work: []rig.WorkKind{naive.Reconciling, naive.Running, naive.BackedUp, naive.Created, naive.Acting},
		},
		templates: []podTemplate{
			{basePriority, peering.TermEndPause, []string{stepGap}},
			{basePriority + 1, peering.TermEndExit, []string{stepGap, "--use-elected"}},
			{basePriority, peering.TermEndPause, []string{stepGap, "--namespaces=" + namespaces}},
		},
		primary: "/widgets", owned: "/gadgets", uncached: "/gadgets",
	}, err
}
