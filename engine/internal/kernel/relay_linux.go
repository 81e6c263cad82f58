package kernel

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

const (
	relaySize = 16 << 20
	relayPoll = 2 * time.Millisecond
)

// A record of the relay is the words below, the thread's name, and its registers.
const (
	atListener, atThread, atTime, atLost = 0, 8, 16, 24
	atName, atRegisters                  = 32, 48
)

// A Relay brings the hits of uprobes to this process, in the order of each thread, so that a program whose maps are
// not the kernel's can be run on them. It never holds a target up: a hit that finds its ring full is lost.
type Relay struct {
	ring *Map
	stop chan struct{}
	done sync.WaitGroup

	mu        sync.Mutex // held while hits are passed on
	listeners map[uint64]*listener
	last      uint64
}

type listener struct {
	relay  *Relay
	id     uint64
	hooked io.Closer
	losses *ebpf.Map
	seen   uint64 // of the losses
	hit    func(*Hit)
	lost   func(uint64)
}

// NewRelay fails without the right to use eBPF.
func NewRelay() (*Relay, error) {
	ring, err := newRing(relaySize)
	if err != nil {
		return nil, err
	}
	r := &Relay{ring: ring, stop: make(chan struct{}), listeners: map[uint64]*listener{}}
	r.done.Go(func() {
		ticker := time.NewTicker(relayPoll)
		defer ticker.Stop()
		for {
			select {
			case <-r.stop:
				return
			case <-ticker.C:
				r.drain()
			}
		}
	})
	return r, nil
}

// Close ends a relay that has no hooks left.
func (r *Relay) Close() {
	close(r.stop)
	r.done.Wait()
	r.ring.release()
}

func (r *Relay) drain() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ring.Read(func(record []byte) {
		word := func(at int) uint64 { return binary.NativeEndian.Uint64(record[at:]) }
		if l := r.listeners[word(atListener)]; l != nil {
			l.countLosses(word(atLost))
			l.hit(&Hit{Thread: word(atThread), Time: word(atTime), Name: record[atName:atRegisters], Registers: record[atRegisters:]})
		}
	})
}

func (l *listener) countLosses(total uint64) {
	if total > l.seen {
		l.lost(total - l.seen)
		l.seen = total
	}
}

// Hook calls hit for each hit of a probe, and lost with the number of those that it cannot, one call at a time.
// Closing it waits for the last.
func (r *Relay) Hook(probe Probe, hit func(*Hit), lost func(uint64)) (_ io.Closer, err error) {
	var namespace unix.Stat_t
	if err := unix.Stat(fmt.Sprintf("/proc/%d/ns/pid", probe.PID), &namespace); err != nil {
		return nil, err
	}
	l := &listener{relay: r, hooked: closers{}, hit: hit, lost: lost}
	if l.losses, err = ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1}); err != nil {
		return nil, err
	}
	r.mu.Lock()
	r.last++
	l.id, r.listeners[r.last] = r.last, l
	r.mu.Unlock()
	hooked, err := probe.attach(0, l.send(&namespace, len(probe.Returns) > 0))
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	l.hooked = hooked
	return l, nil
}

func (l *listener) Close() error {
	err := l.hooked.Close()
	l.relay.drain()
	l.relay.mu.Lock()
	defer l.relay.mu.Unlock()
	delete(l.relay.listeners, l.id)
	var total uint64
	err = errors.Join(err, l.losses.Lookup(uint32(0), &total), l.losses.Close())
	l.countLosses(total)
	return err
}

// send returns the code that writes a record. The thread's ids are those of its own namespace, and the registers are
// those that the engine's hooks give: with the call's id, and at a return as they will be after it.
func (l *listener) send(namespace *unix.Stat_t, returns bool) asm.Instructions {
	const noWakeup, minorBits, record, losses = 1, 20, asm.R7, asm.R8
	storeR0 := func(at int16) asm.Instruction { return asm.StoreMem(record, at, asm.R0, asm.DWord) }
	code := asm.Instructions{
		asm.LoadMapValue(losses, l.losses.FD(), 0),
		asm.LoadMapPtr(asm.R1, l.relay.ring.FD()), asm.Mov.Imm(asm.R2, int32(atRegisters+regsSize)), asm.Mov.Imm(asm.R3, 0), asm.FnRingbufReserve.Call(),
		asm.JNE.Imm(asm.R0, 0, "reserved"),
		asm.Mov.Imm(asm.R0, 1), asm.StoreXAdd(losses, asm.R0, asm.DWord), asm.Ja.Label(exit),

		asm.Mov.Reg(record, asm.R0).WithSymbol("reserved"),
		asm.LoadImm(asm.R0, int64(l.id), asm.DWord), storeR0(atListener),
		asm.LoadMem(asm.R0, losses, 0, asm.DWord), storeR0(atLost),
		asm.FnKtimeGetNs.Call(), storeR0(atTime),
		asm.LoadImm(asm.R1, int64(unix.Major(namespace.Dev))<<minorBits|int64(unix.Minor(namespace.Dev)), asm.DWord),
		asm.LoadImm(asm.R2, int64(namespace.Ino), asm.DWord),
		asm.Mov.Reg(asm.R3, record), asm.Add.Imm(asm.R3, atThread), asm.Mov.Imm(asm.R4, 8), asm.FnGetNsCurrentPidTgid.Call(),
		asm.Mov.Reg(asm.R1, record), asm.Add.Imm(asm.R1, atName), asm.Mov.Imm(asm.R2, atRegisters-atName), asm.FnGetCurrentComm.Call(),
	}
	for at := int16(0); at < regsSize; at += 8 {
		code = append(code, asm.LoadMem(asm.R0, asm.R6, at, asm.DWord), storeR0(atRegisters+at))
	}
	code = append(code, asm.LoadMem(asm.R0, asm.RFP, callID, asm.DWord), storeR0(atRegisters+regCallID))
	if returns && regLink != 0 {
		const signature = 16 // bits
		code = append(code, asm.LoadMem(asm.R0, asm.R6, regLink, asm.DWord), asm.LSh.Imm(asm.R0, signature), asm.RSh.Imm(asm.R0, signature), storeR0(atRegisters+regIP))
	} else if returns {
		code = append(code, asm.LoadMem(asm.R3, asm.R6, regSP, asm.DWord), asm.Mov.Reg(asm.R0, asm.R3), asm.Add.Imm(asm.R0, 8), storeR0(atRegisters+regSP))
		code = append(append(code, readWord()...), storeR0(atRegisters+regIP))
	}
	return append(code, asm.Mov.Reg(asm.R1, record), asm.Mov.Imm(asm.R2, noWakeup), asm.FnRingbufSubmit.Call())
}
