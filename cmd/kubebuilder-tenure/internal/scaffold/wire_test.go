package scaffold

import (
	"errors"
	"flag"
	"maps"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

func TestFeaturesCanBeAddedInAnyOrder(t *testing.T) {
	calls := []string{"peering.NewManager(", "nsselector.New(", "tokensource.New(", "controller.WidgetTimer{"}
	singles := []Features{{Peering: true}, {Namespaces: true}, {TokenFile: true}, timerOnly}
	var extend func(f *fixture, order []int)
	extend = func(f *fixture, order []int) {
		f.expectSound()
		for i, call := range calls {
			if slices.Contains(order, i) {
				f.Expect(strings.Count(f.files[mainPath], call)).To(Equal(1), "%s after %v", call, order)
				continue
			}
			f.Expect(f.files[mainPath]).NotTo(ContainSubstring(call))
			next := &fixture{f.WithT, f.project, maps.Clone(f.files)}
			next.apply(singles[i])
			extend(next, append(slices.Clone(order), i))
		}
	}
	extend(newFixture(t), nil)
}

func TestAnExistingOperatorKeepsTheDefaultEndOfATerm(t *testing.T) {
	f := newFixture(t)
	f.apply(Features{Peering: true})
	f.Expect(f.files[mainPath]).To(ContainSubstring("var peeringOptions peering.Options\n"))
	f.Expect(f.files[mainPath]).NotTo(ContainSubstring("OnTermEnd"))
}

func TestTheLeaseIsReleasedOnlyWhereMainEndsAfterStart(t *testing.T) {
	const start = "_ = mgr.Start(ctrl.SetupSignalHandler())"
	checked := func(onError string) string {
		return "if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {\n" + onError + "\nos.Exit(1)\n}"
	}
	for name, c := range map[string]struct {
		old, replacement string
		releases         bool
	}{
		"Start comes last":       {start, start, true},
		"its error is logged":    {start, checked(`setupLog.Error(err, "failed")`), true},
		"its error is worked on": {start, checked("cleanUp()"), false},
		"work follows":           {start, start + "\ncleanUp()", false},
		"work is deferred":       {start, "defer cleanUp()\n" + start, false},
		"main is elsewhere":      {"func main() {", "func run() {", false},
		"the adopter has chosen": {"// below the options", "LeaderElectionReleaseOnCancel: false,", false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.files[mainPath] = strings.Replace(f.files[mainPath], c.old, c.replacement, 1)
			f.apply(Features{Peering: true})
			f.Expect(strings.Contains(f.files[mainPath], "mgrOptions.LeaderElectionReleaseOnCancel = true")).To(Equal(c.releases))
		})
	}
}

func TestCommentsStayWithTheirCode(t *testing.T) {
	f := newFixture(t)
	f.apply(everything)
	for _, text := range []string{
		"// Header.\n\npackage main",
		`controller-runtime" // beside an import`,
		"// +kubebuilder:scaffold:imports\n)",
		`false, "") // beside a flag`,
		"// above Parse\n\tflag.Parse()",
		"// above the manager\n\tmgr, err := peering.NewManager(",
		"elect, // beside an option\n\t\t// below the options\n\t}",
		"\"no manager\")\n\t\tos.Exit(1)\n\t} // beside the check",
		"\"widget\")\n\t\tos.Exit(1)\n\t}\n\t// +kubebuilder:scaffold:builder",
	} {
		f.Expect(f.files[mainPath]).To(ContainSubstring(text))
	}
}

func TestEditedMainsAreWired(t *testing.T) {
	const check = "\t\tsetupLog.Error(err, \"no manager\")\n\t\tos.Exit(1)\n"
	for name, c := range map[string]struct {
		edits []string
		want  string
	}{
		"renamed imports": {[]string{"ctrl", "cr", `"flag"`, `goflag "flag"`, "flag.", "goflag.", `"os"`, `sys "os"`, "os.", "sys."}, "BindFlags(goflag.CommandLine)"},
		"pflag as flag":   {[]string{`"flag"`, `flag "` + pflagPackage + `"`}, "peeringOptions.BindFlags(peeringFlags)\n\tflag.CommandLine.AddGoFlagSet(peeringFlags)"},
		"pflag beside flag": {
			[]string{`"os"`, "\"os\"\n\"" + pflagPackage + `"`, "flag.Parse()", "pflag.CommandLine.AddGoFlagSet(flag.CommandLine)\npflag.Parse()"},
			"pflag.CommandLine.AddGoFlagSet(tokenFlags)",
		},
		"no import alias": {[]string{`ctrl "`, `"`, "ctrl.", "controllerruntime."}, "restConfig := controllerruntime.GetConfigOrDie()"},
		"renamed variables": {
			[]string{"mgr", "m", "setupLog", "logger", "m, err", "m, failure", "err != nil", "failure != nil", "(err,", "(failure,"},
			"m.Add(credentials); err != nil {\n\t\t\tlogger.Error(err, ",
		},
		"names that are taken": {
			[]string{"var elect bool", "var elect, credentials, peering, restConfig, controller bool\n_, _, _, _ = credentials, peering, restConfig, controller"},
			"peering2.NewManager(restConfig2, ",
		},
		"arguments in variables": {
			[]string{"mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ", "cfg, err := ctrl.GetConfig()\n_ = err\no := ", "\t})\n", "}\nmgr, err := ctrl.NewManager(cfg, o)\n"},
			"peering.NewManager(cfg, o, peeringOptions)",
		},
		"arguments on their own lines": {[]string{"NewManager(ctrl", "NewManager(\n// first\nctrl", "Die(), ", "Die(), // config\n", "\t})\n", "}, // options\n)\n"}, "peeringOptions, // options"},
		"statements on one line":       {[]string{"flag.Parse()\n\n\t// above the manager\n", "flag.Parse(); ", "} // beside the check", "}; _ = elect /* two\nlines */"}, "/* two"},
		"a comment ahead of code":      {[]string{"// above the manager\n", "/* c */ cfg := ctrl.GetConfigOrDie()\n", "NewManager(ctrl.GetConfigOrDie()", "NewManager(cfg"}, "credentials.Config(cfg)"},
		"no markers":                   {[]string{"// +kubebuilder:scaffold:imports", "", "// +kubebuilder:scaffold:builder", ""}, "controller.WidgetTimer{"},
		"a marker in a nested block":   {[]string{"// +kubebuilder:scaffold:builder", "if elect {\n// +kubebuilder:scaffold:builder\n}"}, "\n\tif err := (&controller.WidgetTimer{"},
		"no logger and no os":          {[]string{check, "panic(err)\n", `"os"`, ""}, "ctrl.Log.Error(err, "},
		"imports without brackets":     {[]string{"import (\n\t\"flag\"\n\t\"os\"\n\n\t", "import \"flag\"\nimport \"os\"\nimport ", "imports\n)", "imports"}, `import "` + library("peering")},
		"manager.New":                  {[]string{"ctrl.NewManager", "manager.New", `"os"`, "\"os\"\n\"" + managerPackage + `"`}, "peering.NewManager("},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.editMain(c.edits...)
			f.apply(everything)
			f.expectSound()
			f.Expect(f.files[mainPath]).To(ContainSubstring(c.want))
		})
	}
}

func TestNamesInOtherFilesOfThePackageAreAvoided(t *testing.T) {
	f := newFixture(t)
	f.files["cmd/more.go"] = "package main\nfunc peering() {}\nvar nsselector int"
	f.apply(everything)
	f.expectSound()
}

func TestFilesKeepTheirLineEndsAndByteOrderMark(t *testing.T) {
	windows := func(text string) string { return byteOrderMark + strings.ReplaceAll(text, "\n", "\r\n") }
	unix, f := newFixture(t), newFixture(t)
	for name, text := range f.files {
		f.files[name] = windows(text)
	}
	unix.apply(everything)
	f.apply(everything)
	f.Expect(f.files[mainPath]).To(Equal(windows(unix.files[mainPath])))
	f.Expect(f.files[kustomizationPath]).To(Equal(windows(unix.files[kustomizationPath])))
	f.Expect(f.files[timerPath]).To(Equal(unix.files[timerPath]))
}

func TestAFileThatArrivedDamagedIsNotWrittenBack(t *testing.T) {
	f := newFixture(t)
	f.editMain("Header", "Caf\ufffd")
	f.Expect(f.try(everything)).Error().To(MatchError("cmd/main.go has characters that are not UTF-8; save it as UTF-8"))
}

func TestAnUnrecognisedMainGetsTheLinesToAdd(t *testing.T) {
	for reason, edits := range map[string][]string{
		"0 calls of ctrl.NewManager":       {"ctrl.NewManager", "newManager"},
		"2 calls of ctrl.NewManager":       {"_ = mgr.Start", "_, _ = ctrl.NewManager(nil, ctrl.Options{})\n_ = mgr.Start"},
		"line 22 is not a statement":       {"mgr, err :=", "mgr, err ="},
		"does not call flag.Parse":         {"flag.Parse()", "pflag.Parse()"},
		"is not followed by if err != nil": {"err != nil", "err == nil"},
		"cmd/main.go:15:":                  {"func main() {", "func main( {"},
		"defines the flag --namespaces":    {`"leader-elect"`, `"namespaces"`},
		"defines the flag --token-file":    {"var elect bool", `_ = flag.CommandLine.String("token-file", "", "")`},
		"defines the flag --peering-dev":   {`"flag"`, `flag "` + pflagPackage + `"`, `"leader-elect"`, `"peering-dev"`},
		"sets NewCache":                    {"LeaderElection: elect", "NewCache: mine"},
	} {
		t.Run(reason, func(t *testing.T) {
			f := newFixture(t)
			f.editMain(edits...)
			result, err := f.try(everything)
			f.Expect(result).To(BeZero())
			f.Expect(err).To(MatchError(ContainSubstring(reason)))
			unrecognised, ok := errors.AsType[*UnrecognisedError](err)
			f.Expect(ok).To(BeTrue())
			f.Expect(unrecognised.Lines).To(ContainSubstring("peering.NewManager("))
		})
	}
}

func TestThePrintedLinesCompileAndASecondRunAddsTheRest(t *testing.T) {
	for _, flagImport := range []string{`"flag"`, `flag "` + pflagPackage + `"`} {
		t.Run(flagImport, func(t *testing.T) { followThePrintedLines(t, flagImport) })
	}
}

func followThePrintedLines(t *testing.T, flagImport string) {
	f := newFixture(t)
	f.files[mainPath] = "package main\nimport " + flagImport + "\nfunc main() { flag.Parse() }\n"
	_, err := f.try(everything)
	unrecognised, ok := errors.AsType[*UnrecognisedError](err)
	f.Expect(ok).To(BeTrue())

	var steps []string
	for line := range strings.Lines(unrecognised.Lines) {
		if strings.HasSuffix(line, ":\n") {
			steps = append(steps, "")
		} else {
			steps[len(steps)-1] += line
		}
	}
	f.Expect(steps).To(HaveLen(5))
	f.files["internal/app/app.go"] = `package app; import (` + flagImport + `; "os"; ctrl "` + controllerRuntime + `";` + steps[0] + `)
		func Run() { setupLog, restConfig, mgrOptions := ctrl.Log, ctrl.GetConfigOrDie(), ctrl.Options{}` + strings.Join(steps[1:], "") + "_ = err }"
	f.files[mainPath] = "package main\n\nimport \"" + repo + "/internal/app\"\n\nfunc main() { app.Run() }\n"

	f.Expect(f.apply(everything).Files).To(And(HaveKey(timerPath), HaveKey(rbacDir+peeringRole.file), Not(HaveKey(mainPath))))
	f.expectSound()
}

func TestPartsKnowTheFlagsThatTheyBind(t *testing.T) {
	bound := func(bind func(*flag.FlagSet)) (names []string) {
		set := flag.NewFlagSet("", flag.PanicOnError)
		bind(set)
		set.VisitAll(func(f *flag.Flag) { names = append(names, f.Name) })
		return names
	}
	g := NewWithT(t)
	g.Expect(peeringPart.flags).To(ConsistOf(bound(new(peering.Options).BindFlags)))
	g.Expect(namespacesPart.flags).To(ConsistOf(bound(new(nsselector.Options).BindFlags)))
	g.Expect(tokenPart.flags).To(ConsistOf(bound(new(tokensource.Options).BindFlags)))
}
