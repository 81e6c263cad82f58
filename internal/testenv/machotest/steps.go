package machotest

import (
	"bufio"
	"bytes"
	"debug/macho"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"iter"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"xtop/internal/a64"
	"xtop/internal/testenv"
)

// Regs are a thread's registers, by DWARF's numbers.
type Regs struct {
	PC uint64
	R  [32]uint64
}

// A Step is a program before one of its instructions.
type Step struct {
	*emulator
	Regs
	Calls   bool
	Callers []Regs // outermost first, as each will be on return
}

// Steps runs a library of Frames at base under qemu, and yields every instruction of the first call of thread_start's.
func (im *Image) Steps(tb testing.TB, base uint64) iter.Seq[Step] {
	return func(yield func(Step) bool) {
		e := emulate(tb, im.Program(tb, base, im.Load(base)), im.Cpu == macho.CpuArm64)
		var callers []Regs
		for regs, entered := e.registers(), false; len(callers) > 0 || !entered; {
			size := e.callSize(im.Bytes[regs.PC-base:])
			if entered && !yield(Step{e, regs, size > 0, callers}) {
				return
			}
			if size > 0 {
				callers, entered = append(callers, Regs{regs.PC + size, regs.R}), true
			}
			e.ask("s")
			if regs = e.registers(); len(callers) > 0 && regs.PC == callers[len(callers)-1].PC {
				callers = callers[:len(callers)-1]
			}
		}
	}
}

// An emulator is qemu, driven through gdb's protocol.
type emulator struct {
	tb      testing.TB
	link    net.Conn
	answers *bufio.Reader
	arm64   bool
}

func emulate(tb testing.TB, program string, arm64 bool) *emulator {
	const socket = "s"
	qemu := "qemu-x86_64-static"
	if arm64 {
		qemu = "qemu-aarch64-static"
	}
	cmd := exec.Command(testenv.Tool(tb, qemu), "-cpu", "max", "-g", socket, program)
	cmd.Dir = filepath.Dir(program)
	if err := cmd.Start(); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	var link net.Conn
	testenv.Eventually(tb, "qemu to listen", func() bool {
		// Through /proc, since a socket's path must be short.
		link, _ = net.Dial("unix", fmt.Sprintf("/proc/%d/cwd/%s", cmd.Process.Pid, socket))
		return link != nil
	})
	tb.Cleanup(func() { _ = link.Close() })
	return &emulator{tb, link, bufio.NewReader(link), arm64}
}

// callSize is 0 unless code starts with a call.
func (e *emulator) callSize(code []byte) uint64 {
	switch {
	case e.arm64 && a64.At(code).Calls():
		return a64.Size
	case !e.arm64 && code[0] == 0xe8:
		return 5
	case !e.arm64 && bytes.HasPrefix(code, []byte{0xff, 0xd0}):
		return 2
	}
	return 0
}

// ask returns the answer's bytes, as far as it is hexadecimal.
func (e *emulator) ask(request string) []byte {
	var sum byte
	for _, c := range []byte(request) {
		sum += c
	}
	fmt.Fprintf(e.link, "+$%s#%02x", request, sum)
	_, _ = e.answers.ReadString('$') // a failure shows in the next read
	answer, err := e.answers.ReadString('#')
	if err != nil || request == "s" && !strings.HasPrefix(answer, "T05") {
		e.tb.Fatalf("qemu answered %q with %q, %v", request, answer, err)
	}
	if len(answer) == len("E14#") {
		return nil
	}
	b, _ := hex.DecodeString(answer)
	return b
}

func (e *emulator) registers() (regs Regs) {
	var words [33]uint64
	_, _ = binary.Decode(append(e.ask("g"), make([]byte, 8*len(words))...), binary.LittleEndian, &words)
	if e.arm64 {
		return Regs{words[32], [32]uint64(words[:])}
	}
	for i, number := range []int{0, 3, 2, 1, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} {
		regs.R[number] = words[i]
	}
	regs.PC = words[16]
	return regs
}

// ReadMemory reads the program's.
func (e *emulator) ReadMemory(b []byte, addr uint64) (done int, err error) {
	const most = 2048
	for done < len(b) {
		got := e.ask(fmt.Sprintf("m%x,%x", addr+uint64(done), min(len(b)-done, most)))
		if len(got) == 0 {
			return done, io.ErrUnexpectedEOF
		}
		done += copy(b[done:], got)
	}
	return done, nil
}
