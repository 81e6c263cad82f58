package sched

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/stacks"
	"xtop/internal/target"
	"xtop/recorder"
)

func parseCounters(text []byte) (c counters, err error) {
	var numbers [3]int64
	for i := range numbers {
		var field []byte
		field, text, _ = bytes.Cut(text, []byte{' '})
		if numbers[i], err = strconv.ParseInt(string(bytes.TrimSpace(field)), 10, 64); err != nil || numbers[i] < 0 {
			return c, errors.New("malformed schedstat file")
		}
	}
	return counters{time.Duration(numbers[0]), time.Duration(numbers[1]), numbers[2]}, nil
}

func (t threadFiles) read(name string, buf []byte) ([]byte, error) {
	f := target.ProcFile{Path: fmt.Sprintf("/proc/%d/task/%d/%s", t.pid, t.tid, name)}
	defer f.Close()
	return f.Read(buf)
}

func (t threadFiles) counters() (counters, error) {
	var buf [64]byte
	text, err := t.read("schedstat", buf[:])
	if err != nil {
		return counters{}, err
	}
	return parseCounters(text)
}

func exists(pid int) bool {
	_, err := unix.Getpgid(pid)
	return !errors.Is(err, unix.ESRCH)
}

// A procView is what an onlooker keeps to read waits from /proc.
type procView struct {
	kernel         *kernel // nil without eBPF
	noKernelStacks bool    // they have been refused
	symbols        map[string]*recorder.Symbol
	holders        holders
	buf            [4096]byte
}

func (*onlooker) counters(t threadFiles) (counters, error) { return t.counters() }

// countSleeps returns the number of a thread's voluntary switches, or -1.
func countSleeps(p *target.Process, tid int) int {
	status, err := p.Status(tid)
	if err != nil {
		return -1
	}
	return status.Number("voluntary_ctxt_switches")
}

func (o *onlooker) placeOf(p *target.Process, t threadFiles, state byte, before counters) *place {
	blocked, err := p.Blocked(t.tid)
	frames, best := o.kernelFrames(t)
	at := &place{call: call{blocked.Call, [2]uint64(blocked.Args[:2])}}
	switch {
	case errors.Is(err, fs.ErrPermission):
		o.refusal = err
		at.call.number, at.stack = sysRestart, recorder.Stack{Frames: frames, Cut: recorder.CutStackCopy}
	case err != nil || blocked.PC == 0:
		return nil
	default:
		at.stack = o.userStack(p, t.tid, blocked)
		at.stack.Frames = append(frames, at.stack.Frames...)
	}
	at.reason = reasonOf(best, at.call, at.stack.Frames)
	at.nameFile(p)
	o.holders.explain(at, p, o.resolver.Process(p), t.tid, 0)
	switch {
	case state == 'T' || state == 't':
		at.reason = recorder.WaitStopped
	case state == 'D' && at.reason == recorder.WaitOther && o.noKernelStacks:
		at.reason = recorder.WaitDisk
	}
	// A thread that has run meanwhile may have changed its stack under the reader, unless it is back in the same call.
	if after, _ := t.counters(); after.arrivals != before.arrivals && o.refusal == nil {
		if again, _ := p.Blocked(t.tid); again != blocked || !at.stack.Rooted() {
			at.stack = recorder.Stack{}
		}
	}
	return at
}

func (o *onlooker) userStack(p *target.Process, tid int, blocked target.Blocked) recorder.Stack {
	process, regs := o.resolver.Process(p), stacks.RegsOf(blocked)
	if o.kernel != nil {
		if all, ok := o.kernel.registers(tid); ok && all.PC == regs.PC {
			return process.Waiting(tid, all)
		}
	}
	stack := process.Waiting(tid, regs)
	if !stack.Rooted() {
		if searched, ok := process.Search(tid, regs, stack); ok {
			return searched
		}
	}
	return stack
}

// kernelFrames returns the kernel's stack for root, and otherwise its innermost function.
func (o *onlooker) kernelFrames(t threadFiles) (frames []recorder.Frame, best clue) {
	var text []byte
	if !o.noKernelStacks {
		var err error
		text, err = t.read("stack", o.buf[:])
		o.noKernelStacks = errors.Is(err, fs.ErrPermission)
	}
	if len(text) == 0 {
		text, _ = t.read("wchan", o.buf[:])
	}
	if o.symbols == nil {
		o.symbols = map[string]*recorder.Symbol{}
	}
	best = noClue
	for line := range bytes.Lines(text) { // "[<0>] name+0x1c/0x40 [module]", or just a name
		name, _, _ := bytes.Cut(bytes.TrimSpace(bytes.TrimPrefix(line, []byte("[<0>]"))), []byte("+"))
		if len(name) == 0 || name[0] == '0' {
			continue
		}
		symbol := o.symbols[string(name)]
		if symbol == nil {
			symbol = &recorder.Symbol{Kind: recorder.FrameKernel, Name: string(name)}
			o.symbols[symbol.Name] = symbol
		}
		frames, best = append(frames, recorder.Frame{Symbol: symbol}), min(best, clueOf(symbol.Name))
	}
	return frames, best
}

// nameFile settles the reason of a thread that is still in a read, a write or a poll of a few files, by what they are.
func (at *place) nameFile(p *target.Process) {
	if at.reason != recorder.WaitOther && at.reason != recorder.WaitPoll {
		return
	}
	var fds []int32
	switch at.call.number {
	case sysRead, sysWrite, sysReadv, sysWritev:
		fds = append(fds, int32(at.call.args[0]))
	case sysPoll, sysPpoll:
		const size, most = 8, 4 // struct pollfd starts with the descriptor
		list := make([]byte, size*min(at.call.args[1], most))
		n, _ := p.ReadMemory(list, at.call.args[0])
		for i := 0; i+size <= n; i += size {
			fds = append(fds, int32(binary.LittleEndian.Uint32(list[i:])))
		}
	}
	for _, fd := range fds {
		switch file, _ := os.Readlink(p.Path("fd/" + strconv.Itoa(int(fd)))); {
		case strings.HasPrefix(file, "socket:"):
			at.reason = recorder.WaitNetwork
			return
		case strings.HasPrefix(file, "pipe:"):
			at.reason = recorder.WaitPipe
		}
	}
}
