package kernel

import (
	"bytes"
	"encoding/binary"
	"io"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// A record of Object.Prints is the thread, the time, and the text, which the kernel cuts at 1024 bytes.
const (
	printHeader = 16
	printSize   = printHeader + 1024
)

// watchPrints copies what programs print from the tracepoint that it passes. Unlike trace_pipe, that needs no tracefs
// and takes nothing from other readers. Like it, it has the prints of every program on the machine.
func watchPrints() (*Map, error) {
	ring, err := newRing(1 << 22)
	if err != nil {
		return nil, err
	}
	program, err := newProgram(ebpf.RawTracepoint, asm.Instructions{
		asm.LoadMem(asm.R6, asm.R1, 0, asm.DWord),
		asm.LoadMapPtr(asm.R1, ring.FD()), asm.Mov.Imm(asm.R2, printSize), asm.Mov.Imm(asm.R3, 0), asm.FnRingbufReserve.Call(),
		asm.JEq.Imm(asm.R0, 0, exit),
		asm.Mov.Reg(asm.R7, asm.R0),
		asm.FnGetCurrentPidTgid.Call(), asm.StoreMem(asm.R7, 0, asm.R0, asm.DWord),
		asm.FnKtimeGetNs.Call(), asm.StoreMem(asm.R7, 8, asm.R0, asm.DWord),
		asm.Mov.Reg(asm.R1, asm.R7), asm.Add.Imm(asm.R1, printHeader), asm.Mov.Imm(asm.R2, printSize-printHeader), asm.Mov.Reg(asm.R3, asm.R6),
		asm.FnProbeReadKernelStr.Call(),
		asm.Mov.Reg(asm.R1, asm.R7), asm.Mov.Imm(asm.R2, 0), asm.FnRingbufSubmit.Call(),
	})
	if err == nil {
		defer func() { _ = program.Close() }()
		var l io.Closer
		if l, err = attachToPrints(program); err == nil {
			ring.owned = append(ring.owned, l)
			return ring, nil
		}
	}
	ring.release()
	return nil, err
}

// ParsePrint reads a record of Object.Prints.
func ParsePrint(record []byte) (pid, tid int, time int64, text string) {
	line, _, _ := bytes.Cut(record[printHeader:], []byte{0})
	thread := binary.NativeEndian.Uint64(record)
	return int(thread >> 32), int(uint32(thread)), int64(binary.NativeEndian.Uint64(record[8:])), string(line)
}

func newRing(size uint32) (*Map, error) {
	raw, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.RingBuf, MaxEntries: size})
	if err != nil {
		return nil, err
	}
	return newMap(raw)
}

// exit is the label of the end that newProgram adds.
const exit = "exit"

func newProgram(kind ebpf.ProgramType, code asm.Instructions) (*ebpf.Program, error) {
	code = append(code, asm.Mov.Imm(asm.R0, 0).WithSymbol(exit), asm.Return())
	return ebpf.NewProgram(&ebpf.ProgramSpec{Name: "xtop", Type: kind, Instructions: code, License: "Dual MIT/GPL"})
}
