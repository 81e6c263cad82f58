package tcp

import (
	"bufio"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"xtop/internal/target"
	"xtop/probes/internal/capture"
)

// As in tcp.bpf.c.
type (
	owner    struct{ Origin, PID uint64 }
	listener struct{ Namespace, Port uint32 }
)

// admitSockets tells the kernel of the sockets that the job has open already. Those that do not fit go uncounted.
func admitSockets(o *capture.Object, job *target.Job) {
	listening := map[uint64]map[uint64]uint16{} // by namespace and inode
	for _, p := range job.Processes() {
		sockets := socketsOf(p)
		var namespace unix.Stat_t
		if len(sockets) == 0 || unix.Stat(p.Path("ns/net"), &namespace) != nil {
			continue
		}
		if listening[namespace.Ino] == nil {
			listening[namespace.Ino] = listenersSeenBy(p)
		}
		for _, inode := range sockets {
			by := owner{PID: uint64(p.PID)}
			_ = o.Maps["inherited"].Update(inode, by, ebpf.UpdateNoExist)
			if port, ok := listening[namespace.Ino][inode]; ok {
				_ = o.Maps["listeners"].Update(listener{uint32(namespace.Ino), uint32(port)}, by, ebpf.UpdateNoExist)
			}
		}
	}
}

func socketsOf(p *target.Process) (inodes []uint64) {
	folder := p.Path("fd")
	descriptors, _ := os.ReadDir(folder)
	for _, fd := range descriptors {
		link, _ := os.Readlink(folder + "/" + fd.Name())
		if text, ok := strings.CutPrefix(link, "socket:["); ok {
			if inode, err := strconv.ParseUint(strings.TrimSuffix(text, "]"), 10, 64); err == nil {
				inodes = append(inodes, inode)
			}
		}
	}
	return inodes
}

func listenersSeenBy(p *target.Process) map[uint64]uint16 {
	ports := map[uint64]uint16{}
	for _, table := range []string{"net/tcp", "net/tcp6"} {
		if file, err := os.Open(p.Path(table)); err == nil {
			parseListeners(file, ports)
			file.Close()
		}
	}
	return ports
}

// parseListeners notes the port of each listener, by inode. They come first in the table, and the rest can be long.
func parseListeners(table io.Reader, ports map[uint64]uint16) {
	const local, state, inode, listen = 1, 3, 9, "0A"
	lines := bufio.NewScanner(table)
	for lines.Scan(); lines.Scan(); {
		fields := strings.Fields(lines.Text())
		if len(fields) <= inode || fields[state] != listen {
			return
		}
		_, hex, _ := strings.Cut(fields[local], ":")
		port, err1 := strconv.ParseUint(hex, 16, 16)
		number, err2 := strconv.ParseUint(fields[inode], 10, 64)
		if err1 == nil && err2 == nil {
			ports[number] = uint16(port)
		}
	}
}
