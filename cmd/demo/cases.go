package main

import (
	"context"
	"fmt"
	"time"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/internal/testing/scenarios"
)

func playCases(ctx context.Context, r *rig.Rig) error {
	start := time.Now()
	say := func(format string, args ...any) {
		fmt.Printf("  %5.1fs  %s\n", time.Since(start).Seconds(), fmt.Sprintf(format, args...))
	}

	cases, failed := scenarios.Cases(), 0
	for i, c := range cases {
		fmt.Printf("\n%d. %s\n", i+1, c.Title)
		err := c.Play(ctx, r, say)
		replicas := r.KillReplicas()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil {
			say("PASS")
			continue
		}
		failed++
		say("FAIL: %v", err)
		for _, replica := range replicas {
			fmt.Printf("\nThe log of %s ends with:\n%s\n", replica.Name, replica.Log.Tail())
		}
	}

	fmt.Printf("\n%d passed, %d failed\n", len(cases)-failed, failed)
	if failed > 0 {
		return fmt.Errorf("%d of the %d cases failed", failed, len(cases))
	}
	return nil
}
