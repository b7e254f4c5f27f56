// Package lifeline lets a process prove that an earlier one in its Pod has ended.
//
// Each process holds an flock on a file of its own in /dev/shm, which outlives a container and needs no
// volume. The kernel frees that lock when the process ends, and not while it is suspended. A lock belongs to an
// inode, so the file's text names the inode, its device and the kernel's boot. A file that is missing, empty, a
// copy or another user's proves nothing.
//
// On other systems than Linux nothing is ever proved.
package lifeline
