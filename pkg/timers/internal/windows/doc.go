// Package windows works out when allow and deny windows let a run start.
//
// It reads no clock and does no I/O. A [Set] remembers its last answer, and is safe for concurrent use.
package windows
