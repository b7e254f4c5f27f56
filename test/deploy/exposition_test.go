package deploy_test

import (
	"regexp"
	"slices"
	"strings"
)

// These read the plain PromQL of the alerts and the dashboard. `make verify-alerts` has a real parser.
var (
	selectorPattern = regexp.MustCompile(`\b([a-z]\w*_\w+)(\(|\{[^}]*\})?`)
	matcherPattern  = regexp.MustCompile(`(\w+)(?:=|!=|=~|!~)"([^"]*)"`)
	groupingPattern = regexp.MustCompile(`\bby \(([^)]*)\)`)
	filterPattern   = regexp.MustCompile(`\band on \([^)]*\) (\w+)(\{[^}]*\})?`)
	templatePattern = regexp.MustCompile(`\{\{\s*(?:\$labels\.)?(\w+)\s*\}\}`)
)

// targetLabels are added by Prometheus.
var targetLabels = []string{"namespace", "job", "pod"}

// exposition maps the name of each series in a scrape to its labels, and those to their values.
type exposition map[string]map[string][]string

func parseExposition(text string) exposition {
	exposed := exposition{}
	for _, series := range regexp.MustCompile(`(?m)^(\w+)(\{.*\})? `).FindAllStringSubmatch(text, -1) {
		if exposed[series[1]] == nil {
			exposed[series[1]] = map[string][]string{}
		}
		for _, label := range matcherPattern.FindAllStringSubmatch(series[2], -1) {
			exposed[series[1]][label[1]] = append(exposed[series[1]][label[1]], label[2])
		}
	}
	return exposed
}

// documents reports whether name is a series, a histogram, or a prefix that ends in an underscore.
func (e exposition) documents(name string) bool {
	for series := range e {
		if series == name || series == name+"_bucket" || strings.HasSuffix(name, "_") && strings.HasPrefix(series, name) {
			return true
		}
	}
	return false
}

// unknownIn returns what a query, and the templates that show its result, name in vain.
func (e exposition) unknownIn(query string, templates ...string) (unknown []string) {
	// A series that only filters others need not have the labels by which those are grouped.
	for _, filter := range filterPattern.FindAllStringSubmatch(query, -1) {
		unknown = append(unknown, e.unknownInSelector(filter[1], filter[2], nil)...)
	}
	query = filterPattern.ReplaceAllString(query, "")
	var grouped []string
	for _, grouping := range groupingPattern.FindAllStringSubmatch(query, -1) {
		grouped = append(grouped, strings.Split(grouping[1], ", ")...)
	}
	for _, selector := range selectorPattern.FindAllStringSubmatch(groupingPattern.ReplaceAllString(query, ""), -1) {
		if isFunction := selector[2] == "("; !isFunction {
			unknown = append(unknown, e.unknownInSelector(selector[1], selector[2], grouped)...)
		}
	}
	for _, label := range templatePattern.FindAllStringSubmatch(strings.Join(templates, " "), -1) {
		if !slices.Contains(grouped, label[1]) {
			unknown = append(unknown, label[0])
		}
	}
	return unknown
}

func (e exposition) unknownInSelector(metric, matchers string, grouped []string) (unknown []string) {
	labels, found := e[metric]
	if !found {
		return []string{metric}
	}
	for _, matcher := range matcherPattern.FindAllStringSubmatch(matchers, -1) {
		switch label, value := matcher[1], matcher[2]; {
		case slices.Contains(targetLabels, label):
		case labels[label] == nil:
			unknown = append(unknown, metric+"{"+label+"}")
		case !slices.Contains(labels[label], value):
			unknown = append(unknown, metric+"{"+label+"="+value+"}")
		}
	}
	for _, label := range grouped {
		if labels[label] == nil && !slices.Contains(targetLabels, label) {
			unknown = append(unknown, "by ("+label+")")
		}
	}
	return unknown
}
