//go:build !linux

package rig

import "syscall"

// childAttributes keep the terminal's Ctrl-C from a replica. If this process is killed, the replica
// ends at its next log line, by SIGPIPE.
func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
