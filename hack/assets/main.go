// Command assets installs the control plane ahead of the tests, where its progress can be seen. With
// the argument helm, vault or promtool it installs that program instead, and prints its path. Run it from
// the repository's root.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/tenure-operator/tenure/internal/controlplane"
)

func main() {
	if err := install(strings.Join(os.Args[1:], " ")); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func install(program string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	installer, err := controlplane.NewInstaller(os.Stderr)
	if err != nil {
		return err
	}
	var path string
	switch program {
	case "":
		installer.ToolsModule = "hack/tools"
		_, err = installer.Ensure(ctx)
		return err
	case "helm":
		path, err = installer.Helm(ctx)
	case "vault":
		path, err = installer.Vault(ctx)
	case "promtool":
		path, err = installer.Promtool(ctx)
	default:
		err = fmt.Errorf("cannot install %q; name helm, vault or promtool, or nothing for the control plane", program)
	}
	if err == nil {
		fmt.Println(path)
	}
	return err
}
