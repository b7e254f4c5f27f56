package controlplane

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

const (
	kubernetesVersion = "1.34.3"

	apiServer         = "kube-apiserver"
	controllerManager = "kube-controller-manager"
	kubectl           = "kubectl"

	// downloadTimeout lets 100 MB through a slow line, and ends a download that has gone silent.
	downloadTimeout = 15 * time.Minute
)

// kubernetes returns one Kubernetes program. Each is looked for alone, because setup-envtest
// provides an API server of the user's choice but no controller manager.
func (i Installer) kubernetes(ctx context.Context, name string) (string, error) {
	if path, ok := i.provided(name); ok {
		return path, nil
	}
	path := filepath.Join(i.Cache, "kubernetes-"+kubernetesVersion, name)
	return i.once(ctx, path, func() error { return i.installKubernetes(ctx, name, path) })
}

func (i Installer) installKubernetes(ctx context.Context, name, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	packages := []string{"kubernetes-server=" + kubernetesVersion, "kubernetes-client=" + kubernetesVersion}
	condaErr := i.installFromConda(ctx, filepath.Dir(path), packages, apiServer, controllerManager, kubectl)
	if condaErr == nil {
		return nil
	}
	releaseErr := i.installFromRelease(ctx, path)
	if releaseErr == nil {
		return nil
	}
	return fmt.Errorf("cannot get %s. Install micromamba, mamba or conda, or set KUBEBUILDER_ASSETS to a folder that has %s, %s and %s"+
		"\n  from conda-forge: %w\n  from the Kubernetes release: %w", name, apiServer, controllerManager, kubectl, condaErr, releaseErr)
}

func (i Installer) installFromRelease(ctx context.Context, path string) error {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	url := fmt.Sprintf("%s/v%s/bin/%s/%s/%s", i.ReleaseURL, kubernetesVersion, runtime.GOOS, runtime.GOARCH, filepath.Base(path))
	i.say("Downloading %s (once)", url)

	var published strings.Builder
	if err := download(ctx, url+".sha256", &published); err != nil {
		return err
	}
	want, _, _ := strings.Cut(strings.TrimSpace(published.String()), " ")

	file, err := os.OpenFile(path+".partial", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	hash := sha256.New()
	if err := errors.Join(download(ctx, url, io.MultiWriter(file, hash)), file.Close()); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(got, want) {
		return fmt.Errorf("%s has the checksum %s, but %.64q is published", url, got, want)
	}
	return os.Rename(file.Name(), path)
}

func download(ctx context.Context, url string, to io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Close = true // an idle connection would show as a leak in the caller's tests
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	_, err = io.Copy(to, response.Body)
	return err
}
