package scaffold

import (
	"go/ast"
	"slices"
)

// part is the code that one feature adds to main.go. Its templates are in templates/main.tmpl, each
// named after the part and the place where its code goes.
type part struct {
	name string
	// main.go has the part if it refers to one of the symbols of pkg.
	pkg     string
	symbols []string
	// flags are those that the part binds. Binding one twice panics.
	flags []string
	note  string
	timer *timer
	// withoutReadiness leaves out a readiness check that waits for the cache.
	withoutReadiness bool
}

var (
	peeringPart = part{
		name: "peering", pkg: library("peering"), symbols: []string{"NewManager", "New"},
		flags: []string{
			"peering-dev", "peering-grace", "peering-identity", "peering-lease-duration", "peering-name", "peering-namespace",
			"peering-on-term-end", "peering-priority", "peering-renew-deadline", "peering-renew-interval",
			"peering-shard-by", "peering-sharded", "peering-shards", "peering-shutdown-timeout", "peering-singletons", "peering-standalone",
		},
		note: "--leader-elect now runs Tenure's election, on the same Lease. Rank replicas with --peering-priority. One that loses its term exits, as before.",
	}
	namespacesPart = part{
		name: "namespaces", pkg: library("nsselector"), symbols: []string{"New"},
		flags: []string{
			"namespace-drain-stranded", "namespace-follow-shards", "namespace-guard", "namespace-handover-labels", "namespace-labels", "namespace-match-any", "namespace-record",
			"namespace-sync-timeout", "namespace-watch", "namespaces",
		},
		note: "Run the operator with --namespaces or --namespace-labels to select namespaces. Without them it watches what it did before.",
	}
	tokenPart = part{
		name: "token", pkg: library("tokensource"), symbols: []string{"New"},
		flags: []string{"token-file", "token-period", "token-timeout"},
		note:  "Run the operator with --token-file=PATH to use a rotating token. Without it the credentials are as before.",
	}
)

func (p part) beside(conversionWebhook bool) part {
	p.withoutReadiness = conversionWebhook
	return p
}

func (p part) isIn(s *source) bool {
	return s.nameOf(p.pkg) != "" && s.contains(func(node ast.Node) bool { return s.is(node, p.pkg, p.symbols...) })
}

// missing returns the parts that none of the sources has.
func missing(parts []part, sources []*source) []part {
	return slices.DeleteFunc(slices.Clone(parts), func(p part) bool { return slices.ContainsFunc(sources, p.isIn) })
}
