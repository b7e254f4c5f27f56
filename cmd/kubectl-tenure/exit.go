package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// exitCode is for scripts. Add codes; never change one.
type exitCode int

const (
	exitOK          exitCode = 0
	exitFailure     exitCode = 1
	exitUsage       exitCode = 2
	exitNotFound    exitCode = 3
	exitDenied      exitCode = 4
	exitNotFrozen   exitCode = 5
	exitIncomplete  exitCode = 6
	exitRunFailed   exitCode = 7
	exitUnanswered  exitCode = 8
	exitNoResult    exitCode = 9
	exitInterrupted exitCode = 130
)

// failure is an error that knows its exit code, and what the user can do about it.
type failure struct {
	error
	code   exitCode
	advice string
}

func advise(err error, advice string) error { return failure{err, exitFailure, advice} }

// explain gives a request's error an exit code and advice. needs names the permissions that the
// request requires.
func explain(err error, needs string) error {
	_, unreachable := errors.AsType[*url.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err):
		return failure{err, exitDenied, "You need " + needs + "."}
	case apierrors.IsUnauthorized(err):
		return failure{err, exitDenied, "The server refused your credentials. Log in again, or check --context."}
	case untrusted:
		return advise(err, "The server's certificate is not trusted. Check certificate-authority-data in your kubeconfig.")
	case unreachable:
		return advise(err, "The server did not answer. Check --context and your connection.")
	default:
		return advise(err, "Try again. If it persists, check the cluster with `kubectl get --raw /readyz`.")
	}
}

func noSuchElection(name, where string) error {
	return failure{
		fmt.Errorf("there is no election %q in %s", name, where), exitNotFound,
		"Find its name and namespace with `kubectl tenure peers --all-namespaces`.",
	}
}

// reportError prints err, if there is one, and returns the code to exit with.
func (p *plugin) reportError(ctx context.Context, command *cobra.Command, err error) exitCode {
	if err == nil {
		return exitOK
	}
	f, explained := errors.AsType[failure](err)
	switch {
	case !p.argsChecked:
		f = failure{err, exitUsage, fmt.Sprintf("See `%s --help`.", command.CommandPath())}
	case ctx.Err() != nil:
		f = failure{err, exitInterrupted, ""}
	case !explained:
		f = failure{err, exitFailure, ""}
	}
	p.note("error: %s", strings.Join(strings.Fields(err.Error()), " "))
	if f.advice != "" {
		p.note("%s", f.advice)
	}
	return f.code
}
