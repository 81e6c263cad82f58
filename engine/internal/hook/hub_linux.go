package hook

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"xtop/engine/internal/host"
	"xtop/internal/elffile"
	"xtop/internal/fault"
	"xtop/internal/target/inject"
	"xtop/internal/timens"
)

const hubName = "xtop-hooks"

// A hub is the resident code in one process, with everything that hangs on it. The process's memory holds all that
// another xtop needs to take it over.
type hub struct {
	process *process
	addr    uint64
	header
	clock     uint64
	clockLead int64
	settled   bool // it has this group's arena and lease

	index   uint8 // of the current table
	current block
	retired []block
	table   []byte
	serves  map[*Link]bool

	regions   []*region
	cells     map[uint64][]*cell // by their first key
	installed []*cell
}

var build = sync.OnceValue(func() uint64 {
	h := fnv.New64a()
	h.Write(resident)
	return h.Sum64()
})

// hubFile is what every process maps privately. Its name is how hubs are found.
var hubFile = sync.OnceValues(func() (*os.File, error) {
	first := make([]byte, pageSize)
	copy(first, encode(header{Magic: hubMagic, Build: build(), HeapEnd: heapAt}))
	return memoryFile(hubName, controlAt, append(first, resident...), unix.F_SEAL_WRITE)
})

// adopt takes over what a parent or an earlier xtop has left. What another version left is only taken out.
func (p *process) adopt(try int) error {
	if p.hub != nil {
		if token, _ := p.word(p.hub.addr + 8); token == p.hub.Token {
			return nil
		}
		p.hub = nil
	}
	var hubs []*hub
	for _, m := range p.mappings {
		if m.Path != "/memfd:"+hubName || !m.Exec || m.Offset != 0 {
			continue
		}
		h := &hub{process: p, addr: m.Start}
		if _, err := binary.Decode(p.read(m.Start, binary.Size(h.header)), order, &h.header); err != nil {
			return errMoved
		}
		if h.Magic != hubMagic {
			return fault.New("Use the xtop that hooked it, or restart it", "pid %d has hooks of a kind that this xtop does not know", p.target.PID)
		}
		if h.ownerLives() {
			if len(p.links()) == 0 {
				return nil
			}
			return p.owned()
		}
		hubs = append(hubs, h)
	}
	for _, h := range hubs {
		h.readRegions()
		if h.Build != build() || p.hub != nil {
			if err := h.patch(nil, try); err != nil {
				return err
			}
		} else if err := h.claim(); err != nil {
			return err
		}
	}
	return nil
}

// ownerLives goes by the lock where it is the one that we hold, and otherwise by the lease.
func (h *hub) ownerLives() bool {
	p := h.process
	if h.Token == 0 || h.Token == p.group.token || p.lockDevice != 0 && h.LockDevice == p.lockDevice && h.PID == uint64(p.target.PID) {
		return false
	}
	if p.group.canLock(int(h.PID), h.LockDevice) { // the process that this one was forked from
		return false
	}
	lease, _ := p.word(h.addr + controlAt)
	return leaseHolds(int64(lease), leaseNow())
}

// canLock reports whether no other xtop holds a process's lock, as seen through one mount of /proc.
func (g *group) canLock(pid int, device uint64) bool {
	if p := g.processes[pid]; p != nil && p.memory != nil {
		return p.lockDevice == device
	}
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	if err != nil {
		return false
	}
	defer unlock(memory)
	locked, _ := lock(memory)
	return locked != 0 && locked == device
}

func (h *hub) claim() error {
	p := h.process
	h.settled = h.Token == p.group.token && h.Arena != 0 // a fork of one of ours
	h.owner = owner{Token: p.group.token, LockDevice: p.lockDevice, PID: uint64(p.target.PID)}
	if !h.settled {
		h.Token = 0 // until it is settled: a fork must not take it for ours
	}
	if index := p.read(h.addr+currentAt, 1); len(index) == 1 {
		h.index = index[0]
	}
	h.current = block{start: heapAt, end: int(min(max(h.HeapEnd, heapAt+1), controlAt))} // any of it may be in use
	if err := h.findClocks(); err != nil {
		return err
	}
	if canReadThreadPointer() {
		h.CanReadBase = 1
	}
	h.FirstStackEnd = p.mappingNamed("[stack]").End
	p.hub = h
	return h.writeHeader()
}

// writeHeader changes no field that hits read, once there are any.
func (h *hub) writeHeader() error { return h.process.write(h.addr, encode(h.header)) }

func (h *hub) findClocks() error {
	h.clockLead = int64(timens.Lead(h.process.target.Path("")))
	const largest = 1 << 20
	p := h.process
	m := p.mappingNamed("[vdso]")
	if vdso, err := elffile.New(bytes.NewReader(p.read(m.Start, int(min(m.End-m.Start, largest))))); err == nil {
		bias, _ := vdso.Bias(m.Start, 0)
		if seconds, ok := vdso.LookupDynamic(timeSymbol); ok && vdso.Class == elf.ELFCLASS64 {
			if h.Time = seconds.Addr + bias; host.ClockOffset() != 0 {
				h.clock = m.Start + host.ClockOffset()
			}
			return nil
		}
	}
	return fmt.Errorf("pid %d has no 64-bit vDSO, whose clock hooks need: %w", p.target.PID, errors.ErrUnsupported)
}

const readWrite, readExecute = unix.PROT_READ | unix.PROT_WRITE, unix.PROT_READ | unix.PROT_EXEC

func (p *process) mapMemory(regions ...inject.Region) error {
	const patience = time.Second
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return inject.Map(ctx, p.target, regions...)
}

// residentCalls are the system calls that the resident code may make.
var residentCalls = []int{unix.SYS_GETTID, unix.SYS_GETPID, unix.SYS_RT_SIGPROCMASK, unix.SYS_SIGALTSTACK, unix.SYS_FUTEX}

// settle gives the process a hub with the group's arena and lease, if they are needed.
func (p *process) settle(needed bool) error {
	if !needed || p.hub != nil && p.hub.settled {
		return nil
	}
	if err := errors.Join(p.allows(residentCalls), p.checkNotLocking()); err != nil {
		return err
	}
	g := p.group
	free := inject.FreeAddress(p.mappings)
	arena := inject.Region{
		Addr: free + stateEnd + largestPage, Size: g.arena.Size(), File: g.arena.File(),
		Prot: readWrite, Flags: unix.MAP_SHARED | unix.MAP_NORESERVE, Advice: unix.MADV_DONTDUMP,
	}
	lease := inject.Region{Addr: free + controlAt, Size: slotsAt - controlAt, File: g.controlFile, Prot: readWrite, Flags: unix.MAP_SHARED}
	if p.hub == nil {
		if err := p.install(free); err != nil {
			return err
		}
	} else if p.hub.drain() && p.hub.ArenaSize == arena.Size && p.hub.holdsArena() {
		arena.Addr, arena.Flags = p.hub.Arena, arena.Flags|unix.MAP_FIXED
	}
	h := p.hub
	lease.Addr, lease.Flags = h.addr+controlAt, lease.Flags|unix.MAP_FIXED
	if err := p.mapMemory(arena, lease); err != nil {
		return err
	}
	h.Token, h.Arena, h.ArenaSize, h.settled = g.token, arena.Addr, arena.Size, true
	return h.writeHeader()
}

// install maps a hub at addr. Its name comes last, so that a hub that can be found is whole.
func (p *process) install(addr uint64) error {
	h := &hub{process: p, addr: addr, header: header{Magic: hubMagic, Build: build(), HeapEnd: heapAt}, cells: map[uint64][]*cell{}}
	file, err := hubFile()
	if err = errors.Join(err, h.findClocks()); err != nil {
		return err
	}
	const private = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
	err = p.mapMemory(
		inject.Region{Addr: addr + controlAt, Size: slotsAt - controlAt, Prot: readWrite, Flags: private},
		inject.Region{Addr: addr + slotsAt, Size: pendingAt - slotsAt, Prot: readWrite, Flags: private, Advice: unix.MADV_WIPEONFORK},
		inject.Region{Addr: addr + pendingAt, Size: stateEnd - pendingAt, Prot: readWrite, Flags: private, Advice: unix.MADV_NOHUGEPAGE},
		inject.Region{Addr: addr, Size: controlAt, Prot: readExecute, Flags: unix.MAP_PRIVATE, File: file},
	)
	if err != nil {
		return err
	}
	return h.claim()
}

// drain turns hits away from the old programs, and reports whether the last has left them.
func (h *hub) drain() bool {
	const patience = 50 * time.Millisecond
	if h.publish(table{}) != nil {
		return false
	}
	for start := time.Now(); time.Since(start) < patience; time.Sleep(200 * time.Microsecond) {
		if h.reclaim(); len(h.retired) == 0 {
			return true
		}
	}
	return false
}

func (h *hub) holdsArena() bool {
	m := h.process.mappingAt(h.Arena)
	return m.Start == h.Arena && m.End-m.Start == h.ArenaSize && strings.HasPrefix(m.Path, "/memfd:xtop")
}

// checkNotLocking refuses a process in which mlockall would turn the whole arena into resident memory.
func (p *process) checkNotLocking() error {
	locked := func() string {
		status, _ := p.target.Status(p.target.PID)
		return status.Field("VmLck")
	}
	before := locked()
	if slices.Contains([]string{"", "0 kB"}, before) {
		return nil
	}
	trial := inject.Region{Addr: inject.FreeAddress(p.mappings), Size: pageSize, Flags: unix.MAP_PRIVATE | unix.MAP_ANONYMOUS}
	if p.locksAll {
		before = ""
	} else if err := p.mapMemory(trial); err != nil {
		return err
	}
	if p.locksAll = locked() != before; p.locksAll {
		return fmt.Errorf("pid %d locks all its memory, and would hold all of the hooks' too: %w", p.target.PID, errors.ErrUnsupported)
	}
	return nil
}
