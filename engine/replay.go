package engine

import (
	"context"
	"encoding/binary"
	"runtime"
	"syscall"
	"unsafe"

	"xtop/engine/internal/host"
	"xtop/engine/internal/interp"
	"xtop/engine/internal/kernel"
	"xtop/engine/internal/link"
	"xtop/internal/syscalls"
)

func (p hookProgram) InKernel() *kernel.Program { return p.inKernel }

// Replayer returns a function that runs the program here, on a hit that the kernel saw in a target a moment ago.
// Helpers give that thread's ids and name and the time of the hit. The target's memory has moved on, so reading it fails.
func (p hookProgram) Replayer(cookie, function uint64, atEntry bool) func(*kernel.Hit) error {
	stack := host.NewStack()
	thread := (*link.Thread)(stack.Top)
	thread.Cookie, thread.FuncIP = cookie, function
	if atEntry {
		thread.Frameless = 1
	}
	given := unsafe.Slice((*byte)(stack.Top), host.Above)[link.ThreadSize:][:p.contextSize]
	env := p.environment(stack.Top, given)
	var current *kernel.Hit
	env.Syscall = func(call [7]uint64) uint64 { return answer(&env, current, call) }
	return func(hit *kernel.Hit) error {
		defer runtime.KeepAlive(stack)
		if p.instance.prints.closed.Load() {
			return nil
		}
		current, thread.PidTgid = hit, hit.Thread
		copy(given, hit.Registers)
		_, err := interp.Run(context.Background(), p.linked.Code, env, [5]uint64{regionOf(given).Base})
		return err
	}
}

// answer stands in for the system calls that helpers make.
func answer(env *interp.Env, hit *kernel.Hit, call [7]uint64) uint64 {
	const clockMonotonic, clockMonotonicCoarse, getName = 1, 6, 16
	is := func(name string) bool {
		number, ok := syscalls.Numbers()[name]
		return ok && uint64(number) == call[0]
	}
	write := func(addr uint64, b []byte) uint64 {
		for _, r := range []interp.Region{env.Stack, env.Regions[0]} {
			if at := addr - r.Base; at < uint64(len(r.Data)) {
				copy(r.Data[at:], b)
			}
		}
		return 0
	}
	switch {
	case is("clock_gettime") && (call[1] == clockMonotonic || call[1] == clockMonotonicCoarse):
		return write(call[2], binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, hit.Time/1e9), hit.Time%1e9))
	case is("prctl") && call[1] == getName:
		return write(call[2], hit.Name)
	case is("process_vm_readv"), is("arch_prctl"), is("prctl"):
		fault := -int64(syscall.EFAULT)
		return uint64(fault)
	}
	return host.Syscall(call)
}
