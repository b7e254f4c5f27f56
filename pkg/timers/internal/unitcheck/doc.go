// Package unitcheck warns of durations that are valid but probably have the wrong unit.
package unitcheck
