package syscalls

import (
	"encoding/binary"
	"os"
	"strconv"
	"strings"

	"xtop/engine"
	"xtop/probes/internal/hooked"
	"xtop/probes/internal/latency"
)

// As in hooked.bpf.c.
const (
	generations  = 4096
	isDescriptor = 1 << 63
)

const (
	closedSince = "(closed since)"
	maxLookups  = 256 // in an interval
)

type descriptor struct {
	pid    uint32
	object uint64
}

// descriptors names the objects of hooked calls from /proc, if their descriptors still mean the same.
type descriptors struct {
	instance   *engine.Instance
	members    *hooked.Members
	names, old map[descriptor]string
	lookups    int
}

// begin starts an interval, and forgets the names that the last one did not use.
func (d *descriptors) begin() { d.names, d.old, d.lookups = map[descriptor]string{}, d.names, 0 }

func (d *descriptors) name(key latency.Key) string {
	if key.Object&isDescriptor == 0 {
		return ""
	}
	which := descriptor{key.PID, key.Object}
	name, known := d.names[which]
	if !known {
		if name, known = d.old[which]; !known {
			name = d.lookUp(which)
		}
		if d.names == nil {
			d.begin()
		}
		d.names[which] = name
	}
	return name
}

func (d *descriptors) lookUp(which descriptor) string {
	p, fd := d.members.Job.Member(d.members.PID(int(which.pid))), uint32(which.object)
	if d.lookups++; p == nil || d.lookups > maxLookups {
		return closedSince
	}
	link, err := os.Readlink(p.Path("fd/" + strconv.Itoa(int(fd))))
	if err != nil {
		return closedSince
	}
	values, err := d.instance.Map(".data.generations").Lookup(hooked.Encode(uint32(0)))
	if err != nil || uint64(binary.LittleEndian.Uint32(values[0][(which.pid*67+fd)%generations*4:]))<<32|isDescriptor != which.object&^uint64(fd) {
		return closedSince
	}
	if kind, _, ok := strings.Cut(link, ":["); ok && (kind == "pipe" || kind == "socket") {
		return kind
	}
	return strings.TrimPrefix(link, "anon_inode:")
}
