// Command assets installs the control plane ahead of the tests, where its progress can be seen.
// Run it from the repository's root.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/tenure-operator/tenure/internal/testing/assets"
)

func main() {
	if err := install(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func install() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	installer, err := assets.NewInstaller(os.Stderr)
	if err != nil {
		return err
	}
	installer.ToolsModule = "hack/tools"
	_, err = installer.Ensure(ctx)
	return err
}
