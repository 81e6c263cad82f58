package syscalls

import (
	"fmt"
	"strings"
	"sync"

	"xtop/internal/syscalls"
	"xtop/recorder"
)

// As in traits.h.
const (
	fdFirst = 1 << iota
	mapsFile
	connects
	returnsFD
	returnsBytes
	pathFirst
	pathSecond
	requestSecond
	futexSecond
	executes
	neverReturns
	neverFails
	freesFirst
	freesSecond

	calls  = 512
	compat = 1024
)

const transfers = "read write pread64 pwrite64 readv writev preadv pwritev preadv2 pwritev2 sendto recvfrom sendmsg recvmsg " +
	"sendfile splice tee vmsplice copy_file_range"

var callsWith = map[uint16]string{
	fdFirst: transfers + " close fstat fstatfs lseek ioctl fcntl flock fsync fdatasync syncfs sync_file_range ftruncate fallocate " +
		"fadvise64 readahead getdents getdents64 fchmod fchown accept accept4 shutdown sendmmsg recvmmsg getsockopt setsockopt",
	mapsFile:     "mmap",
	connects:     "connect",
	returnsFD:    "open openat openat2 creat",
	returnsBytes: transfers,
	pathFirst: "open creat stat lstat statfs access readlink unlink rename mkdir rmdir chdir chmod chown truncate link " +
		"getxattr lgetxattr execve",
	pathSecond: "openat openat2 newfstatat statx faccessat faccessat2 readlinkat unlinkat renameat renameat2 mkdirat " +
		"fchmodat fchownat linkat execveat",
	requestSecond: "ioctl",
	futexSecond:   "futex",
	executes:      "execve execveat",
	neverReturns:  "exit exit_group",
	neverFails:    "rt_sigreturn",
	freesFirst:    "close",
	freesSecond:   "dup2 dup3",
}

var names = sync.OnceValue(func() []string {
	names := make([]string, calls)
	for name, number := range syscalls.Numbers() {
		if number < calls {
			names[number] = name
		}
	}
	return names
})

func traits() (table [calls]uint16) {
	for trait, list := range callsWith {
		for name := range strings.FieldsSeq(list) {
			if number, ok := syscalls.Numbers()[name]; ok { // arm64 lacks the oldest
				table[number] |= trait
			}
		}
	}
	return table
}

var futexCommands = []string{
	"wait", "wake", "fd", "requeue", "requeue", "wake", "lock", "unlock", "trylock", "wait", "wake", "wait", "requeue", "lock",
}

func describe(op uint16, request uint32, object string) recorder.Operation {
	o := recorder.Operation{Kind: recorder.CallSystem, Detail: object}
	switch {
	case op >= compat:
		o.Name = fmt.Sprintf("32-bit call %d", op-compat)
	case op >= calls:
		o.Name = "unknown call"
	case names()[op] == "":
		o.Name = fmt.Sprintf("call %d", op)
	default:
		o.Name = names()[op]
	}
	switch {
	case o.Name == "ioctl":
		o.Detail = strings.TrimSpace(requestName(request, object) + " " + object)
	case o.Name == "futex" && int(request) < len(futexCommands):
		o.Detail = futexCommands[request]
	}
	return o
}
