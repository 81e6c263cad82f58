package hooktest

import (
	"bytes"
	"encoding/binary"
	"testing"

	"golang.org/x/sys/unix"

	"xtop/engine"
	"xtop/internal/testenv"
)

func TestHooksTakeStacks(t *testing.T) {
	t.Parallel()
	const rax, rip = 10, 16
	s := start(t, "glibc")
	object, _ := testenv.BPFObject(t, "runtime")
	r := newRig(attach(t, s.PID).Job, object)
	samples := func(hook engine.Hook, command string, check func(engine.Sample) bool) {
		link, count := r.hook(t, hook), 0
		s.do(command, 3)
		closeOrFail(t, link)
		r.instance.Map("big_ring").Read(func(record []byte) {
			if sample := must(engine.ParseSample(record)); len(sample.Stack) < 8 || !check(sample) {
				t.Errorf("%s gives %x and the registers %x", hook.Site.Name, sample.Data, sample.Registers)
			}
			count++
		})
		if count < 3 {
			t.Errorf("%s gives %d samples", hook.Site.Name, count)
		}
	}
	samples(r.at("take_both", engine.Entry, "work", 0), "identify", func(sample engine.Sample) bool {
		return binary.LittleEndian.Uint64(sample.Data) == sample.Registers[rip] && bytes.Equal(sample.Data[8:], sample.Stack[:8])
	})
	samples(r.at("take_event_stack", engine.SyscallEnter, "getppid", 0), "syscall", func(sample engine.Sample) bool {
		return sample.Registers[rax] == unix.SYS_GETPPID
	})
}
