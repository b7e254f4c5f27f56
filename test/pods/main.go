// Command pods runs the reference operator in real Pods of kubectl's current cluster. It rolls, scales and kills
// them, and reports the longest gap in timers of one second.
package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

func main() {
	c := &cluster{Namespace: "tenure-pods-" + strings.ToLower(rand.Text()[:6])}
	flag.StringVar(&c.Image, "image", "", "The reference operator's image.")
	flag.StringVar(&c.Busybox, "busybox", "busybox", "An image with busybox on its PATH, which sends the signals.")
	flag.StringVar(&c.program, "kubectl", "kubectl", "The kubectl to run.")
	flag.Parse()
	if err := run(c); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(c *cluster) (err error) {
	if c.Image == "" {
		return errors.New("name the operator's image, as in `make test-pods IMG=registry.example.com/tenure:dev`")
	}
	// Every later call names this context, in case the current one changes meanwhile.
	c.context, err = c.kubectl(context.Background(), "", "config", "current-context")
	if err != nil {
		return err
	}
	fmt.Printf("This runs %q for about five minutes in the cluster %q. It creates the namespace %s, and the Rotation CRD\n"+
		"if that is missing, and removes them again. Go on? [y/N] ", c.Image, c.context, c.Namespace)
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // no answer is a no
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 20*time.Minute)
	defer cancel()
	defer func() { err = errors.Join(err, c.cleanUp()) }()
	runs, err := c.setUp(ctx)
	if err != nil {
		return err
	}
	return play(ctx, c, runs)
}
