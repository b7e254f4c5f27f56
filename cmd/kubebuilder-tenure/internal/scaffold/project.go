package scaffold

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/tenure-operator/tenure/internal/text"
)

// Project is what matters here of kubebuilder's PROJECT file.
type Project struct {
	Repo       string     `json:"repo"`
	Name       string     `json:"projectName"`
	MultiGroup bool       `json:"multigroup"`
	Namespaced bool       `json:"namespaced"`
	Resources  []Resource `json:"resources"`
}

// Resource is one version of a kind.
type Resource struct {
	Group   string `json:"group"`
	Domain  string `json:"domain"`
	Version string `json:"version"`
	Kind    string `json:"kind"`
	// Plural is empty if it is regular.
	Plural string `json:"plural"`
	// Path is the import path of the Go type, if that is known.
	Path string `json:"path"`
	// API is nil for a kind that is defined elsewhere.
	API *API `json:"api"`
	// Core marks a kind that is built into Kubernetes.
	Core        bool       `json:"core"`
	Controller  bool       `json:"controller"`
	Controllers []struct{} `json:"controllers"`
	Webhooks    Webhooks   `json:"webhooks"`
}

// API describes a kind that the project defines.
type API struct {
	Namespaced bool `json:"namespaced"`
}

// Webhooks are those that a kind has.
type Webhooks struct {
	Conversion bool `json:"conversion"`
}

// readProject is for kubebuilder before v4.10, whose request has PROJECT only among the files.
func (w *workspace) readProject() (Project, error) {
	text, _ := w.read("PROJECT")
	var project Project
	if err := yaml.Unmarshal([]byte(text), &project); err != nil {
		return Project{}, fmt.Errorf("PROJECT is not valid; fix it: %w", err)
	}
	if project.Repo == "" {
		return Project{}, errors.New("there is no PROJECT file with a repo; run this in the root of a kubebuilder project")
	}
	return project, nil
}

func (r Resource) qualifiedGroup() string { return strings.Trim(r.Group+"."+r.Domain, ".") }

func (r Resource) fullName() string { return r.Kind + "." + r.Version + "." + r.qualifiedGroup() }

func (r Resource) matchesName(name string) bool {
	suffixes := []string{"", "." + r.Group, "." + r.qualifiedGroup()}
	return slices.ContainsFunc(suffixes, func(group string) bool {
		return strings.EqualFold(name, r.Kind+group) || strings.EqualFold(name, r.Kind+"."+r.Version+group)
	})
}

// find resolves the value of --timer. Of several versions of one kind it takes the one that is reconciled.
func (p Project) find(name string) (Resource, error) {
	var kinds, candidates []string
	var matches, reconciled []Resource
	oneGroup := true
	for _, r := range p.Resources {
		kinds = append(kinds, r.Kind)
		if !r.matchesName(name) {
			continue
		}
		matches, candidates = append(matches, r), append(candidates, r.fullName())
		oneGroup = oneGroup && r.qualifiedGroup() == matches[0].qualifiedGroup()
		if r.Controller || len(r.Controllers) > 0 {
			reconciled = append(reconciled, r)
		}
	}
	if oneGroup && len(reconciled) == 1 {
		matches = reconciled
	}
	slices.Sort(kinds)
	switch {
	case len(kinds) == 0:
		return Resource{}, fmt.Errorf("--timer=%s: the project has no kinds; add one with kubebuilder create api", text.Printable(name))
	case len(matches) == 0:
		return Resource{}, fmt.Errorf("--timer=%s: the project has no such kind; use one of: %s", text.Printable(name), strings.Join(slices.Compact(kinds), ", "))
	case len(matches) > 1:
		return Resource{}, fmt.Errorf("--timer=%s is ambiguous; use one of: %s", name, strings.Join(candidates, ", "))
	case matches[0].Path == "":
		return Resource{}, fmt.Errorf("--timer=%s: PROJECT does not say where its Go type is; set the resource's path there", name)
	}
	return matches[0], nil
}
