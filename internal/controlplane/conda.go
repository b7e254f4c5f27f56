package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// installFromConda links the programs into dir, from an environment beside them that has the packages.
func (i Installer) installFromConda(ctx context.Context, dir string, packages []string, programs ...string) error {
	conda, err := findConda()
	if err != nil {
		return err
	}
	i.say("Installing %s from conda-forge with %s (once)", strings.Join(packages, " and "), filepath.Base(conda))
	prefix := filepath.Join(dir, "conda")
	// An interrupted installation may have left the prefix behind.
	if err := errors.Join(os.RemoveAll(prefix), os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	create := []string{"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}
	if err := run(ctx, dir, conda, append(create, packages...)...); err != nil {
		return err
	}
	for _, name := range programs {
		if !isExecutable(filepath.Join(prefix, "bin", name)) {
			return fmt.Errorf("the packages have no %s", name)
		}
		if err := os.Symlink(filepath.Join("conda", "bin", name), filepath.Join(dir, name)); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	return nil
}

func findConda() (string, error) {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("no micromamba, mamba or conda is on PATH")
}
