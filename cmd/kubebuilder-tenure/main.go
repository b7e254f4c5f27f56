// Command kubebuilder-tenure is the kubebuilder plugin tenure/v1-alpha, which adds Tenure to a
// project. kubebuilder runs it, with a request on standard input.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
)

const usage = `This is a kubebuilder plugin: kubebuilder runs it. Install it as
<plugins>/tenure/v1-alpha/tenure (make install-plugin does), and then run, in your project:

  kubebuilder edit --plugins=tenure/v1-alpha --help
`

func main() {
	stdin, err := os.Stdin.Stat()
	if len(os.Args) > 1 || err != nil || stdin.Mode()&os.ModeCharDevice != 0 {
		fmt.Fprint(os.Stderr, usage)
		os.Exit(2)
	}
	if err := serve(os.Stdin, os.Stdout, os.Stderr); err != nil {
		fmt.Fprintf(os.Stderr, "%v\n\n%s", err, usage)
		os.Exit(1)
	}
}

// serve answers one request. kubebuilder shows the user what is written to terminal.
func serve(in io.Reader, out, terminal io.Writer) error {
	var req request
	if err := json.NewDecoder(in).Decode(&req); err != nil {
		return fmt.Errorf("reading kubebuilder's request: %w", err)
	}
	res := response{APIVersion: req.APIVersion, Command: req.Command}
	var err error
	switch req.Command {
	case "flags":
		res.Flags = flags
	case "metadata":
		res.Metadata = help
	case "edit":
		res.Universe, err = edit(req, terminal)
	default:
		err = fmt.Errorf("tenure/v1-alpha has no %s command; run that without it, and then: kubebuilder edit --plugins=tenure/v1-alpha", req.Command)
	}
	if err != nil {
		res.Error, res.ErrorMsgs = true, []string{err.Error()}
	}
	return json.NewEncoder(out).Encode(res)
}
