package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// installFromDebian unpacks one program from the first of these packages that has it. It keeps its own
// package lists, so it needs no root, changes nothing in the system and starts no service.
func (i Installer) installFromDebian(ctx context.Context, path string, packages ...string) error {
	scratch := path + ".partial"
	defer func() { _ = os.RemoveAll(scratch) }()
	if err := errors.Join(os.RemoveAll(scratch), os.MkdirAll(filepath.Join(scratch, "lists", "partial"), 0o755)); err != nil {
		return err
	}
	apt := func(args ...string) error {
		return run(ctx, scratch, "apt-get", append([]string{"-o", "Dir::State::Lists=" + filepath.Join(scratch, "lists"), "-o", "Dir::Cache=" + scratch}, args...)...)
	}
	i.say("Installing %s with apt-get (once)", filepath.Base(path))
	if err := apt("update"); err != nil {
		return err
	}
	var failures error
	for _, name := range packages {
		failures = errors.Join(failures, apt("download", name))
		archives, _ := filepath.Glob(filepath.Join(scratch, name+"_*.deb"))
		for _, archive := range archives {
			if err := run(ctx, scratch, "dpkg-deb", "--extract", archive, "root"); err != nil {
				return err
			}
		}
		if program := filepath.Join(scratch, "root", "usr", "bin", filepath.Base(path)); isExecutable(program) {
			return os.Rename(program, path)
		}
	}
	return errors.Join(fmt.Errorf("none of the packages %v has it", packages), failures)
}
