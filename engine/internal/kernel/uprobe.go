package kernel

import (
	"errors"
	"io"
	"os"
	"runtime"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// The kernel's uretprobe replaces return addresses, which kills a Go program whose stack moves and a C++ program that
// throws. So returns are ordinary uprobes on return instructions. Those of a function that another ends by jumping to
// are shared, so a gate passes a hit on only if a call of the hooked function began with the same stack pointer.

// A Site is an instruction in a file.
type Site struct {
	File   *os.File
	Offset uint64
	// Semaphore is the offset of a USDT marker's counter, or 0.
	Semaphore uint64
}

// A Probe is uprobes in one process that act as one hook.
type Probe struct {
	PID int
	// At is where the hook runs, or where calls begin if it has Returns.
	At      Site
	Returns []Site
	// Goroutine says that calls are on Go's moving stacks, with the goroutine in its register.
	Goroutine bool
}

// maxCalls bounds the calls under way whose returns a probe still expects. The oldest are forgotten.
const maxCalls = 32 << 10

// Offsets in pt_regs, and the size of what a hook sees of it. regLink is 0 where there is no link register.
var regG, regCallID, regIP, regSP, regLink, regsSize = func() (_, _, _, _, _, _ int16) {
	if runtime.GOARCH == "arm64" {
		return 224, 272, 256, 248, 240, 280
	}
	return 8, 120, 128, 152, 0, 168
}()

// Generated programs keep their context in r6, and these on the stack.
const (
	callID  = -8
	scratch = -16
)

// Hook runs the program at a probe, with a cookie.
func (p *Program) Hook(probe Probe, cookie uint64) (_ io.Closer, err error) {
	program, err := p.Load()
	if err != nil {
		return nil, err
	}
	if len(probe.Returns) == 0 {
		return probe.At.attach(probe.PID, program, cookie)
	}
	next, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.ProgramArray, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	if err != nil {
		return nil, err
	}
	var hooked io.Closer
	if err = next.Put(uint32(0), program); err == nil {
		hooked, err = probe.attach(cookie, asm.Instructions{
			asm.Mov.Reg(asm.R1, asm.R6), asm.LoadMapPtr(asm.R2, next.FD()), asm.Mov.Imm(asm.R3, 0), asm.FnTailCall.Call(),
		})
	}
	if err != nil {
		return nil, errors.Join(err, next.Close())
	}
	return closers{next, hooked}, nil
}

// attach runs action wherever the probe's hook is to run.
func (p Probe) attach(cookie uint64, action asm.Instructions) (_ io.Closer, err error) {
	var links together
	defer func() {
		if err != nil {
			err = errors.Join(err, links.Close())
		}
	}()
	at := func(sites []Site, code ...asm.Instructions) error {
		all := p.identifyCall()
		for _, part := range code {
			all = append(all, part...)
		}
		program, err := newProgram(ebpf.Kprobe, all)
		if err != nil {
			return err
		}
		defer func() { _ = program.Close() }()
		for _, s := range sites {
			l, err := s.attach(p.PID, program, cookie)
			if err != nil {
				return err
			}
			links = append(links, l)
		}
		return nil
	}
	if len(p.Returns) == 0 || len(p.Returns) == 1 && p.Returns[0] == p.At { // a function that only returns
		err := at([]Site{p.At}, action)
		return links, err
	}
	calls, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.LRUHash, KeySize: 8, ValueSize: 8, MaxEntries: maxCalls})
	if err != nil {
		return nil, err
	}
	defer func() { _ = calls.Close() }()
	thisCall := asm.Instructions{asm.LoadMapPtr(asm.R1, calls.FD()), asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, callID)}
	err = at(p.Returns, thisCall, asm.Instructions{asm.FnMapDeleteElem.Call(), asm.JNE.Imm(asm.R0, 0, exit)}, action)
	if err == nil {
		err = at([]Site{p.At}, thisCall, asm.Instructions{asm.Mov.Reg(asm.R3, asm.R2), asm.Mov.Imm(asm.R4, 0), asm.FnMapUpdateElem.Call()})
	}
	return links, err
}

// identifyCall sets callID to a number that a call's entry and return share: the stack pointer, or in Go the
// goroutine and the distance from the top of its stack.
func (p Probe) identifyCall() asm.Instructions {
	const stackTop = 8 // in a goroutine
	code := asm.Instructions{asm.Mov.Reg(asm.R6, asm.R1), asm.LoadMem(asm.R7, asm.R6, regSP, asm.DWord)}
	if p.Goroutine {
		code = append(code, asm.LoadMem(asm.R8, asm.R6, regG, asm.DWord), asm.Mov.Reg(asm.R3, asm.R8), asm.Add.Imm(asm.R3, stackTop))
		code = append(code, readWord()...)
		code = append(code, asm.Sub.Reg(asm.R0, asm.R7), asm.LoadImm(asm.R7, 0x5851f42d4c957f2d, asm.DWord), asm.Mul.Reg(asm.R7, asm.R8), asm.Add.Reg(asm.R7, asm.R0))
	}
	return append(code, asm.StoreMem(asm.RFP, callID, asm.R7, asm.DWord))
}

// readWord sets r0 to the target's word at r3, or to 0.
func readWord() asm.Instructions {
	return asm.Instructions{
		asm.Mov.Reg(asm.R1, asm.RFP), asm.Add.Imm(asm.R1, scratch), asm.Mov.Imm(asm.R2, 8), asm.FnProbeReadUser.Call(),
		asm.LoadMem(asm.R0, asm.RFP, scratch, asm.DWord),
	}
}

// together are closed at once, since the kernel takes tens of milliseconds over each uprobe.
type together []io.Closer

func (all together) Close() error {
	errs := make([]error, len(all))
	var group sync.WaitGroup
	for i, c := range all {
		group.Go(func() { errs[i] = c.Close() })
	}
	group.Wait()
	return errors.Join(errs...)
}

// A Hit is a thread at a uprobe. It is valid until the function that is given it returns.
type Hit struct {
	Thread    uint64 // as bpf_get_current_pid_tgid has it
	Time      uint64 // nanoseconds on CLOCK_MONOTONIC
	Name      []byte
	Registers []byte // pt_regs
}
