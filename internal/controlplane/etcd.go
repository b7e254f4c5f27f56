package controlplane

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"k8s.io/apimachinery/pkg/util/version"
)

const (
	etcdModule  = "go.etcd.io/etcd/server/v3"
	etcdVersion = "v3.7.4"
)

// Streaming lists fail on an older etcd, and some watches time out.
var oldestEtcd = version.MustParseSemantic("3.5.13")

var etcdVersionLine = regexp.MustCompile(`etcd Version: (\S+)`)

func (i Installer) etcd(ctx context.Context) (string, error) {
	if path, ok := i.provided("etcd"); ok {
		if isRecentEtcd(ctx, path) {
			return path, nil
		}
		i.say("Passing over %s: streaming lists need etcd %s or newer", path, oldestEtcd)
	}

	path := filepath.Join(i.Cache, "etcd-"+etcdVersion, "etcd")
	return i.once(ctx, path, func() error {
		i.say("Building etcd %s (once, a minute or two)", etcdVersion)
		if err := i.buildEtcd(ctx, path); err != nil {
			return fmt.Errorf("cannot build etcd; install Go, or put etcd %s or newer in the folder that KUBEBUILDER_ASSETS names: %w", oldestEtcd, err)
		}
		return nil
	})
}

func (i Installer) buildEtcd(ctx context.Context, path string) error {
	module := i.ToolsModule
	if module == "" {
		// `go install` refuses etcd, whose go.mod has replace directives.
		var err error
		module, err = os.MkdirTemp("", "tenure-etcd-")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(module) }()
		if err := run(ctx, module, "go", "mod", "init", "scratch"); err != nil {
			return err
		}
		if err := run(ctx, module, "go", "get", "-tool", etcdModule+"@"+etcdVersion); err != nil {
			return err
		}
	}
	if err := run(ctx, module, "go", "build", "-o", path+".partial", etcdModule); err != nil {
		return err
	}
	return os.Rename(path+".partial", path)
}

func isRecentEtcd(ctx context.Context, path string) bool {
	output, err := exec.CommandContext(ctx, path, "--version").Output()
	match := etcdVersionLine.FindSubmatch(output)
	if err != nil || match == nil {
		return false
	}
	found, err := version.ParseGeneric(string(match[1]))
	return err == nil && found.AtLeast(oldestEtcd)
}
