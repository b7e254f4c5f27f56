package rig

import "syscall"

// childAttributes keep the terminal's Ctrl-C from a replica, and end it if this process is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
