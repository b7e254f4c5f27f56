package main

import (
	"fmt"
	"slices"
)

// finding is the result of one check.
type finding struct {
	promise string
	// covered says how much the check looked at, so that a pass on nothing shows.
	covered    string
	violations []string
}

func (f *finding) violate(format string, args ...any) {
	f.violations = append(f.violations, fmt.Sprintf(format, args...))
}

func (f finding) and(other finding) finding {
	return finding{f.promise + ", " + other.promise, f.covered + "; " + other.covered, slices.Concat(f.violations, other.violations)}
}

// as gives the finding another promise.
func (f finding) as(promise string) finding {
	f.promise = promise
	return f
}

func printFindings(findings ...finding) error {
	const mostShown = 5
	failed := 0
	fmt.Println()
	for i, f := range findings {
		result := "held"
		if len(f.violations) > 0 {
			failed++
			result = fmt.Sprintf("VIOLATED %d times", len(f.violations))
		}
		fmt.Printf("%d. %s: %s\n     %s\n", i+1, f.promise, result, f.covered)
		for _, violation := range f.violations[:min(len(f.violations), mostShown)] {
			fmt.Printf("   ! %s\n", violation)
		}
	}
	fmt.Printf("\n%d passed, %d failed\n", len(findings)-failed, failed)
	if failed > 0 {
		return fmt.Errorf("%d of the %d checks failed", failed, len(findings))
	}
	return nil
}
