package controlplane

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	vaultVersion = "2.0.1"
	helmVersion  = "4.2.0"
)

// Vault returns the path of Vault, from conda-forge.
func (i Installer) Vault(ctx context.Context) (string, error) {
	return i.condaTool(ctx, "vault", "vault", vaultVersion)
}

// Helm returns the path of Helm, from conda-forge.
func (i Installer) Helm(ctx context.Context) (string, error) {
	return i.condaTool(ctx, "helm", "kubernetes-helm", helmVersion)
}

func (i Installer) condaTool(ctx context.Context, program, pkg, version string) (string, error) {
	dir := filepath.Join(i.Cache, program+"-"+version)
	return i.once(ctx, filepath.Join(dir, program), func() error {
		if err := i.installFromConda(ctx, dir, []string{pkg + "=" + version}, program); err != nil {
			return fmt.Errorf("cannot get %s. Install micromamba, mamba or conda, or set %s to its path: %w", program, strings.ToUpper(program), err)
		}
		return nil
	})
}

// Promtool returns the path of promtool, from PATH or else from Debian. conda-forge's Prometheus lacks it.
func (i Installer) Promtool(ctx context.Context) (string, error) {
	if path, err := exec.LookPath("promtool"); err == nil {
		return path, nil
	}
	path := filepath.Join(i.Cache, "promtool", "promtool")
	return i.once(ctx, path, func() error {
		// Newer releases of Debian have it in a package of its own.
		if err := i.installFromDebian(ctx, path, "prometheus", "promtool"); err != nil {
			return fmt.Errorf("cannot get promtool. Install Prometheus, or set PROMTOOL to its path: %w", err)
		}
		return nil
	})
}
