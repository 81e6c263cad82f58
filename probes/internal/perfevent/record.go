package perfevent

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"strings"

	"xtop/internal/target"
	"xtop/internal/unwind"
	"xtop/recorder"
)

// Sizes of a sample's record.
const (
	MaxRecord      = 64 << 10 // its length is 16 bits
	RecordOverhead = 2 << 10  // registers and call chain
)

// Every record starts with its type (32 bits), flags (16) and length (16). A sample goes on with
//
//	pid and tid, time, event id, the call chain (the kernel's frames, then the user's), user registers, user stack
//
// and any other record ends with the first three of those.
const (
	headerSize  = 8
	trailerSize = 24

	firstContextMarker = 1<<64 - 4095 // in a call chain, larger values are not addresses
	userContext        = 1<<64 - 512
)

// registerMask selects the registers to sample, and dwarfNumber gives each one's place in unwind.Regs, or -1 for PC.
var registerMask, dwarfNumber = func() (uint64, []int) {
	if runtime.GOARCH != "arm64" { // ax, bx, cx, dx, si, di, bp, sp and ip, then r8 to r15
		return 0x1ff | 0xff<<16, []int{0, 3, 2, 1, 4, 5, 6, 7, -1, 8, 9, 10, 11, 12, 13, 14, 15}
	}
	var numbers []int
	for n := range len(unwind.Regs{}.R) {
		numbers = append(numbers, n)
	}
	return 1<<33 - 1, append(numbers, -1)
}()

// A Sample is a thread at the instant of an event.
type Sample struct {
	PID, TID int
	Time     recorder.Time
	Event    uint64 // the id of the event that was opened, of which the thread may have inherited a copy

	kernel []uint64
	user   []uint64 // the running instruction, then what its frame pointers lead to
	regs   unwind.Regs
	stack  []byte // from the stack pointer up; part of the record
}

// words reads 64-bit values, and remembers having run out.
type words struct {
	rest  []byte
	short bool
}

func (w *words) bytes(n uint64) []byte {
	if n > uint64(len(w.rest)) {
		w.short, w.rest = true, nil
		return nil
	}
	b := w.rest[:n]
	w.rest = w.rest[n:]
	return b
}

func (w *words) next() uint64 {
	if b := w.bytes(8); b != nil {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// ids reads a pair of 32-bit ids.
func (w *words) ids() (first, second int) {
	both := w.next()
	return int(uint32(both)), int(both >> 32)
}

// parse reads a sample's record, from after its header, and reports whether it was whole.
func (s *Sample) parse(body []byte) bool {
	w := words{rest: body}
	s.PID, s.TID = w.ids()
	s.Time, s.Event = recorder.Time(w.next()), w.next()
	s.kernel, s.regs, s.stack = s.kernel[:0], unwind.Regs{}, nil
	s.user = s.user[:0]
	for n, into := w.next(), &s.kernel; n > 0 && !w.short; n-- {
		if pc := w.next(); pc == userContext {
			into = &s.user
		} else if pc < firstContextMarker {
			*into = append(*into, pc)
		}
	}
	if abi := w.next(); abi != 0 {
		for _, number := range dwarfNumber {
			if number < 0 {
				s.regs.PC = w.next()
			} else {
				s.regs.R[number] = w.next()
			}
		}
	}
	if room := w.next(); room != 0 {
		s.stack = w.bytes(room)
		s.stack = s.stack[:min(w.next(), uint64(len(s.stack)))]
	}
	return !w.short
}

// chain returns the return addresses that the kernel found, or nil.
func (s *Sample) chain() []uint64 {
	if len(s.user) < 2 {
		return nil
	}
	return s.user[1:]
}

// parseMapping reads the record of new executable memory, from after its header.
func parseMapping(body []byte) (pid int, m target.Mapping, ok bool) {
	const protWrite = 2
	w := words{rest: body}
	pid, _ = w.ids()
	m.Start = w.next()
	m.End, m.Offset = m.Start+w.next(), w.next()
	major, minor := w.ids()
	m.Device, m.Inode = uint64(major)<<32|uint64(minor), w.next()
	w.next() // the inode's generation
	m.Exec, m.Write = true, w.next()&protWrite != 0
	path, _, _ := bytes.Cut(w.rest, []byte{0})
	m.Path, m.Deleted = strings.CutSuffix(string(path), " (deleted)")
	if m.Inode == 0 {
		// As /proc has it.
		m.Path, m.Offset = strings.TrimPrefix(m.Path, "//anon"), 0
	}
	return pid, m, !w.short
}
