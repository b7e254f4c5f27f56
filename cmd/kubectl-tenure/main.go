// Command kubectl-tenure is a kubectl plugin for operators built with Tenure. It shows their leader
// elections, freezes and resumes their work, explains, pauses and runs an object's timers, and finds what blocks
// the deletion of a namespace. help.go has its manual.
package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

// requestTimeout applies without --request-timeout, so that a silent server cannot hang a script.
const requestTimeout = 30 * time.Second

// plugin is what the commands share.
type plugin struct {
	streams genericiooptions.IOStreams
	kube    *genericclioptions.ConfigFlags
	format  format
	manager fieldManager
	// argsChecked is false while an error can only be about the command line.
	argsChecked bool
}

func main() {
	klog.SetLogger(logr.Discard()) // client-go would repeat errors in a form of its own
	ctx, restoreSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restoreSignals) // a second signal ends the process at once

	p := newPlugin(os.Stdout, os.Stderr)
	os.Exit(int(p.execute(ctx, os.Args[1:])))
}

func newPlugin(stdout, stderr io.Writer) *plugin {
	return &plugin{streams: genericiooptions.IOStreams{Out: stdout, ErrOut: stderr}, kube: genericclioptions.NewConfigFlags(true), manager: defaultFieldManager}
}

func (p *plugin) execute(ctx context.Context, args []string) exitCode {
	root := p.root()
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	return p.reportError(ctx, command, err)
}

func (p *plugin) root() *cobra.Command {
	root := &cobra.Command{
		Use:               "kubectl-tenure",
		Short:             "Show and steer operators that are built with Tenure",
		Long:              rootHelp,
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl tenure"},
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	p.kube.CacheDir = nil // nothing is cached
	p.kube.AddFlags(root.PersistentFlags())
	// Only the help shows this default. As the flag's value, it would turn off the in-cluster config.
	timeout := root.PersistentFlags().Lookup("request-timeout")
	timeout.DefValue, timeout.Usage = requestTimeout.String(), "How long to wait for the answer to one request"
	root.PersistentFlags().VarP(&p.format, "output", "o", "Output format: json, yaml or wide")
	root.PersistentFlags().Var(&p.manager, "field-manager", "The name under which the server records what a command writes")
	root.AddCommand(p.peersCommand(), p.shardsCommand(), p.freezeCommand(), p.resumeCommand(), p.namespacesCommand())
	root.AddCommand(p.timersCommand(), p.explainCommand(), p.pauseCommand(), p.unpauseCommand(), p.runCommand())
	return root
}

// connect marks the command line as checked, loads the kubeconfig and logs in.
func (p *plugin) connect(ctx context.Context) (cfg *rest.Config, namespace string, err error) {
	p.argsChecked = true
	cfg, err = p.kube.ToRESTConfig()
	if err == nil {
		namespace, _, err = p.kube.ToRawKubeConfigLoader().Namespace()
	}
	if err != nil {
		return nil, "", advise(err, "Check --kubeconfig, --context and KUBECONFIG.")
	}
	cfg.UserAgent = "kubectl-tenure/" + version()
	cfg.Wrap(p.manager.wrap)
	cfg.QPS, cfg.Burst = 100, 300 // checking a Terminating namespace takes one list for each kind
	if cfg.Timeout == 0 {
		cfg.Timeout = requestTimeout
	}
	return cfg, namespace, logIn(ctx, cfg)
}

// version returns the module's version, which `go install` and `go build` both record.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
