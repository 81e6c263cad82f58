package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"xtop/internal/testenv"
)

func TestObjectInKernel(t *testing.T) {
	testenv.Root(t)
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	_, data := testenv.BPFObject(t, "in_kernel")
	o, err := LoadObject(data)
	must(err)
	must(errors.Join(o.Set("process", strconv.Itoa(os.Getpid())), o.Set("number", strconv.Itoa(unix.SYS_GETPPID))))
	key := func(place uint32) []byte { return binary.LittleEndian.AppendUint32(nil, place) }
	const calls, clock = 10, 3
	round := func(earlier *Instance) *Instance {
		in, err := InKernel(o, earlier)
		must(err)
		t.Cleanup(in.Close)
		for _, name := range []string{"on_tracepoint", "on_raw", "on_typed", "on_clock"} {
			p, err := in.Program(name)
			must(err)
			attached, err := p.AttachBySection()
			must(err)
			defer attached.Close()
		}
		for range calls {
			os.Getppid()
		}
		testenv.Eventually(t, "the clock ticks", func() bool { _, err := in.Map("hits").Lookup(key(clock)); return err == nil })
		return in
	}
	first := round(nil)
	in := round(first)
	first.Close()

	places := 0
	for place, values := range in.Map("hits").All() {
		if places++; place[0] != clock && values.Sum()[0] != 2*calls {
			t.Errorf("place %d has %d hits, want %d", place[0], values.Sum()[0], 2*calls)
		}
	}
	var records, prints int
	for _, name := range []string{"ring", "events"} {
		in.Map(name).Read(func(record []byte) {
			if binary.LittleEndian.Uint32(record)>>16 >= 5 { // the kernel's version
				records++
			}
		})
	}
	in.ReadPrints(func(p Print) {
		if p.PID == os.Getpid() && p.Text == fmt.Sprint("asked by ", os.Getpid()) {
			prints++
		}
	})
	if places != 5 || records != 4*calls || prints != 2*calls {
		t.Errorf("%d places, %d records, %d prints; want 5, %d, %d", places, records, prints, 4*calls, 2*calls)
	}

	hits := in.Map("hits")
	must(hits.Update(key(0), binary.LittleEndian.AppendUint64(nil, 7)))
	values, err := hits.Lookup(key(0))
	must(errors.Join(err, hits.Delete(key(0))))
	if _, err := hits.Lookup(key(0)); values.Sum()[0] != 7 || !errors.Is(err, ErrNoKey) {
		t.Errorf("values %v, and then %v", values, err)
	}
	if _, err := in.Program("meddles"); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a program that writes to the target: %v", err)
	}
	p, err := in.Program("nowhere")
	must(err)
	if _, err := p.AttachBySection(); err == nil || !strings.Contains(err.Error(), "no such tracepoint") {
		t.Errorf("a tracepoint that does not exist: %v", err)
	}
}
