package controlplane

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
)

const vaultVersion = "2.0.1"

// Vault returns the path of Vault, from conda-forge.
func (i Installer) Vault(ctx context.Context) (string, error) {
	dir := filepath.Join(i.Cache, "vault-"+vaultVersion)
	return i.once(ctx, filepath.Join(dir, "vault"), func() error {
		if err := i.installFromConda(ctx, dir, []string{"vault=" + vaultVersion}, "vault"); err != nil {
			return fmt.Errorf("cannot get Vault. Install micromamba, mamba or conda, or set VAULT to its path: %w", err)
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
