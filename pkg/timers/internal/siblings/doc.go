// Package siblings keeps what the timers, daemons and sources of one manager share: their names, and
// one budget for log lines and Events.
package siblings
