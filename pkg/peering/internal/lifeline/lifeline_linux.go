package lifeline

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

const (
	prefix = "tenure-peering-"
	// keptDead is how many files of dead processes stay, in case their successors die before they have
	// released the Leases. A machine that is not a Pod may share the folder among many.
	keptDead = 64
)

var folder = "/dev/shm"

var bootID = sync.OnceValues(func() ([]byte, error) { return os.ReadFile("/proc/sys/kernel/random/boot_id") })

// Hold marks instance as alive until the process ends. Call forget once no Lease names the instance. If the
// file cannot be made, the instance's Leases simply expire after a crash.
func Hold(instance string) (forget func()) {
	path := filepath.Join(folder, prefix+instance)
	// An os.File would be closed by the garbage collector, and the process then be taken for dead.
	fd, err := syscall.Open(path, syscall.O_WRONLY|syscall.O_CREAT|syscall.O_EXCL|syscall.O_CLOEXEC, 0o600)
	if err != nil {
		return func() {}
	}
	forget = func() {
		_ = os.Remove(path) // it may be gone already
		_ = syscall.Close(fd)
	}
	// The text comes after the lock, so a file that has it was locked.
	if text, ok := textFor(instance, fd); ok && syscall.Flock(fd, syscall.LOCK_EX|syscall.LOCK_NB) == nil {
		_, _ = syscall.Write(fd, []byte(text)) // a part of it proves nothing
	}
	return forget
}

// textFor returns what the instance's file says if fd is that very file.
func textFor(instance string, fd int) (text string, ok bool) {
	var stat syscall.Stat_t
	boot, err := bootID()
	if err != nil || syscall.Fstat(fd, &stat) != nil || int(stat.Uid) != os.Geteuid() {
		return "", false
	}
	return fmt.Sprintf("%s %d %d %s", instance, stat.Dev, stat.Ino, boot), true
}

// Dead returns instances whose processes have ended without calling forget.
func Dead() (instances []string) {
	entries, _ := os.ReadDir(folder) // with no folder there is no proof
	var files []fs.FileInfo
	for _, entry := range entries {
		instance, ok := strings.CutPrefix(entry.Name(), prefix)
		if !ok || !entry.Type().IsRegular() || !isDead(instance) {
			continue
		}
		instances = append(instances, instance)
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for _, old := range files[:max(len(files)-keptDead, 0)] {
		_ = os.Remove(filepath.Join(folder, old.Name())) // another process may have
	}
	return instances
}

func isDead(instance string) bool {
	file, err := os.OpenFile(filepath.Join(folder, prefix+instance), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	fd := int(file.Fd())
	want, ok := textFor(instance, fd)
	text, err := io.ReadAll(io.LimitReader(file, int64(len(want))+1))
	// A shared lock, so that two who look at once do not take each other for the holder.
	return ok && err == nil && string(text) == want && syscall.Flock(fd, syscall.LOCK_SH|syscall.LOCK_NB) == nil
}
