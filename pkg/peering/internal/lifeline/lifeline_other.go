//go:build !linux

package lifeline

// Hold does nothing.
func Hold(string) (forget func()) { return func() {} }

// Dead returns none.
func Dead() []string { return nil }
