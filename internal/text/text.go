// Package text prepares other people's text for errors, logs, Events and terminals.
package text

import (
	"fmt"
	"strconv"
	"strings"
)

// Clip returns valid UTF-8 of at most limit bytes.
func Clip(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

// Printable escapes text as a Go string is escaped, so that it cannot break a line or steer a terminal.
func Printable(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

// NameSome lists the first few items, and counts the rest.
func NameSome[T any](items []T) string {
	const most = 5
	var names []string
	for _, item := range items[:min(len(items), most)] {
		names = append(names, fmt.Sprint(item))
	}
	list := strings.Join(names, ", ")
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", list, len(items)-most)
	}
	return list
}
