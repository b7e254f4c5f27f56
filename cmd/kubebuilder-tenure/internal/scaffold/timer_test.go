package scaffold

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
)

func TestKindsAreFoundByAnyOfTheirNames(t *testing.T) {
	v2, other, gadget, untyped := widget, widget, widget, widget
	v2.Version, v2.Controller = "v2", true
	other.Group = "toys"
	gadget.Kind = "Gadget"
	untyped.Path = ""
	g := NewWithT(t)
	find := func(name string, resources ...Resource) (Resource, error) {
		return Project{Resources: resources}.find(name)
	}

	for _, name := range []string{"Widget", "widget", "WIDGET", "widget.apps", "Widget.apps.example.com", "Widget.v1", "widget.v1.apps.example.com"} {
		g.Expect(find(name, gadget, widget)).To(Equal(widget), name)
	}
	g.Expect(find("widget", widget, v2)).To(Equal(v2), "the version that is reconciled")
	g.Expect(find("widget.toys", widget, other)).To(Equal(other))
	g.Expect(find("widget", v2, other)).Error().To(MatchError("--timer=widget is ambiguous; use one of: Widget.v2.apps.example.com, Widget.v1.toys.example.com"))
	g.Expect(find("x\x1b", widget, v2, gadget)).Error().To(MatchError(`--timer=x\x1b: the project has no such kind; use one of: Gadget, Widget`))
	g.Expect(find("widget")).Error().To(MatchError(ContainSubstring("add one with kubebuilder create api")))
	g.Expect(find("widget", untyped)).Error().To(MatchError(ContainSubstring("set the resource's path")))
}

func TestAKindThatIsNamedTwiceGetsOneTimer(t *testing.T) {
	once, twice := newFixture(t), newFixture(t)
	twice.Expect(twice.apply(Features{Timers: []string{"Widget", "widget.apps"}})).To(Equal(once.apply(timerOnly)))
}

func TestTimersLieWithTheirGroup(t *testing.T) {
	f := newFixture(t)
	f.project.MultiGroup = true
	f.project.Resources = append(f.project.Resources, widget)
	f.project.Resources[1].Group = "sea-life"
	f.apply(Features{Timers: []string{"widget.apps", "widget.sea-life"}})
	f.expectSound()
	f.Expect(f.files[mainPath]).To(And(ContainSubstring("appscontroller.WidgetTimer{"), ContainSubstring("sealifecontroller.WidgetTimer{")))
	f.Expect(f.files["internal/controller/sea-life/widget_timer.go"]).To(And(ContainSubstring("package sealife"), ContainSubstring(`"sea-life-widget"`)))
}

func TestTheTimerFollowsTheProject(t *testing.T) {
	const controller = "internal/controller/widget_controller.go"
	marker := func(rest string) string {
		return "package controller\n// +kubebuilder:rbac:groups=apps.example.com," + rest
	}
	for name, c := range map[string]struct {
		prepare func(*fixture)
		want    OmegaMatcher
	}{
		"a status": {func(*fixture) {}, And(ContainSubstring("PatchStatus: true"), ContainSubstring("example.com,resources=widgets/status,"))},
		"no status": {
			func(f *fixture) {
				f.files["api/v1/widget_types.go"] = "package v1\n// +kubebuilder:subresource:status\ntype Other struct{}\ntype Widget struct{}"
			},
			Not(ContainSubstring("tatus")),
		},
		"a plural in PROJECT": {func(f *fixture) { f.project.Resources[0].Plural = "widgetry" }, ContainSubstring("resources=widgetry,")},
		"a plural in the CRD": {
			func(f *fixture) {
				f.files["config/crd/bases/apps.example.com_w.yaml"] = fmt.Sprintf(widgetCRD, "w")
			},
			ContainSubstring("resources=w,"),
		},
		"a plural in the controller": {
			func(f *fixture) {
				delete(f.files, "api/v1/widget_types.go")
				f.files[controller] = marker("resources=widgeti/finalizers,verbs=update")
			},
			ContainSubstring("resources=widgeti,"),
		},
		"namespaced": {func(f *fixture) { f.project.Namespaced = true }, ContainSubstring("events.k8s.io,namespace=shop-system,")},
		"namespaced, elsewhere": {
			func(f *fixture) {
				f.project.Namespaced, f.files[controller] = true, marker("namespace=mine,resources=widgets,verbs=get")
			},
			ContainSubstring("events.k8s.io,namespace=mine,"),
		},
		"a header": {
			func(f *fixture) { f.files["hack/boilerplate.go.txt"] = "/* Ours, YEAR. */" },
			MatchRegexp(`^/\* Ours, 2\d{3}\. \*/\n\npackage controller`),
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			c.prepare(f)
			f.Expect(f.apply(timerOnly).Files[timerPath]).To(c.want)
		})
	}
}

func TestRegularPlurals(t *testing.T) {
	for word, plural := range map[string]string{"widget": "widgets", "policy": "policies", "gateway": "gateways", "ingress": "ingresses"} {
		NewWithT(t).Expect(regularPlural(word)).To(Equal(plural))
	}
}

func TestTheTestNeedsNoSuite(t *testing.T) {
	f := newFixture(t)
	f.Expect(f.apply(timerOnly).Files).To(And(HaveKeyWithValue(specPath, ContainSubstring("timerstest.Call(")), Not(HaveKey(suitePath))))
}

func TestTheUsersFilesAreNeverOverwritten(t *testing.T) {
	f := newFixture(t)
	f.apply(timerOnly)
	f.files["internal/controller/moved.go"] = f.files[timerPath]
	delete(f.files, timerPath)
	delete(f.files, specPath)
	f.Expect(f.apply(timerOnly).Files).To(BeEmpty())

	f = newFixture(t)
	f.files[specPath] = "package controller"
	f.Expect(f.apply(timerOnly).Files).NotTo(HaveKey(specPath))

	f = newFixture(t)
	f.files[timerPath] = "package controller"
	f.Expect(f.try(timerOnly)).Error().To(MatchError(ContainSubstring("does not declare WidgetTimer")))
	f.files[timerPath] += "\ntype WidgetTimer int"
	f.Expect(f.try(timerOnly)).Error().To(MatchError(ContainSubstring("declares a WidgetTimer that is not a timer")))
}
