package heat

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"xtop/internal/target"
	"xtop/internal/testenv"
	"xtop/recorder"
)

const run = 2 << 20

// A rig is testdata/heat/hot.c.
type rig struct {
	*testing.T
	job       *target.Job
	start     uint64
	all, runs int
	events    *testenv.Events
}

func newRig(t *testing.T, all, runs int, more ...string) rig {
	args := append([]string{strconv.Itoa(2 * all), strconv.Itoa(runs)}, more...)
	program := testenv.Converse(t, exec.Command(testenv.Compile(t, "gcc", "heat/hot.c", "-O2", "-static", "-pthread"), args...))
	start, _ := strconv.ParseUint(program.Ask(t, "where"), 0, 64)
	job, err := target.NewJob(program.PID)
	if err != nil {
		t.Fatal(err)
	}
	return rig{t, job, start, all, runs, &testenv.Events{}}
}

func noBlocks(int, func(uint64, int64, bool, *recorder.Stack)) {}

// Outside the guest a test names its source, so that it never takes up the machine's DAMON.
func (r rig) collect(source recorder.HeatSource, interval time.Duration) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := Run(r.Context(), Config{Job: r.job, Sink: r.events, Budget: 1, Source: source, Blocks: noBlocks, shortest: interval}); err != nil {
			r.Error(err)
		}
	}()
	r.Cleanup(func() { <-done })
}

func (r rig) mapping(all []recorder.HeatMapping) recorder.HeatMapping {
	r.Helper()
	i := slices.IndexFunc(all, func(m recorder.HeatMapping) bool { return m.Start == r.start })
	if i < 0 || all[i].Resident != int64(r.all)*run {
		r.Fatalf("no mapping of %d runs at %#x in %+v", r.all, r.start, all)
	}
	return all[i]
}

func (r rig) isHot(addr uint64) bool {
	for i := range r.runs {
		if int((addr-r.start)/run) == 7*i%r.all {
			return true
		}
	}
	return false
}

// awaitSize returns the first interval that has the hot set's size, within 10%. On a starved machine the program may
// not touch all of it in one, but no interval may have more.
func (r rig) awaitSize() (m recorder.HeatMapping) {
	r.Helper()
	want := int64(r.runs) * run
	testenv.Eventually(r, "the hot set's size", func() bool {
		return slices.ContainsFunc(testenv.EventsOf[*recorder.Heat](r.events), func(h *recorder.Heat) bool {
			if m = r.mapping(h.Mappings); m.Hot > want+want/10 {
				r.Fatalf("%d bytes are hot, want %d", m.Hot, want)
			}
			return m.Hot >= want-want/10
		})
	})
	return m
}

// misplaced adds up the bytes of the cells that are hot and should not be, or the reverse.
func (r rig) misplaced(m recorder.HeatMapping) (bytes int64) {
	for _, c := range m.Cells {
		if r.isHot(c.Start) != (2*c.Hot > c.Resident) {
			bytes += c.Resident
		}
	}
	return bytes
}

func TestReferencedBitsSizeTheHotSet(t *testing.T) {
	t.Parallel()
	r := newRig(t, 64, 16)
	r.collect(recorder.HeatReferenced, 50*time.Millisecond)
	if m := r.awaitSize(); m.Cells != nil || len(m.Nodes) == 0 {
		t.Errorf("got %+v", m)
	}
	if status := testenv.EventsOf[*recorder.ProbeStatus](r.events)[0]; status.Detail != "totals per mapping, every 50 ms" {
		t.Errorf("got %+v", status)
	}
	if nodes, err := os.Open(r.job.Root.Path("numa_maps")); err == nil { // a kernel may lack NUMA
		defer nodes.Close()
		var pages int64
		for _, n := range parseNodes(nodes)[r.start] {
			pages += n
		}
		if pages*int64(pageSize) != 64*run {
			t.Errorf("the nodes hold %d pages", pages)
		}
	}
}

func TestAVastMappingIsNotSurveyed(t *testing.T) {
	err := new(layout).survey(nil, []recorder.HeatMapping{{HeatRange: span(1<<30, 14<<40, run, 0)}})
	if err == nil || !strings.Contains(err.Error(), "2.0 MiB of memory are spread over") {
		t.Errorf("got %v", err)
	}
}

// The pages, their frames and their flags are real. A file stands in for the bitmap, and the test for the kernel: it
// clears the bit of each hot page, which for a huge one is that of its first frame.
func TestIdlePagesLocateTheRuns(t *testing.T) {
	testenv.Root(t)
	t.Parallel()
	r, path := newRig(t, 8, 3, "huge"), filepath.Join(t.TempDir(), "bitmap")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	files, err := openIdle(path)
	if err != nil {
		t.Fatal(err)
	}
	defer files.close()
	pagemap, err := os.Open(r.job.Root.Path("pagemap"))
	if err != nil {
		t.Fatal(err)
	}
	defer pagemap.Close()
	s := &idle{idleFiles: files, process: r.job.Root}
	testenv.Eventually(t, "the runs, while no page moves", func() bool {
		if err := s.begin(0); err != nil {
			t.Fatal(err)
		}
		for addr := r.start; addr < r.start+8*run; addr += pageSize {
			if frame := word(pagemap, addr/pageSize) & pageFrame; r.isHot(addr) && word(files.flags, frame)&flagTail == 0 {
				rest := word(files.bitmap, frame/64) &^ (1 << (frame % 64))
				_, _ = files.bitmap.WriteAt(binary.NativeEndian.AppendUint64(nil, rest), int64(frame/64*8))
			}
		}
		mappings, _ := s.end()
		m := r.mapping(mappings)
		return m.Hot == 3*run && len(m.Cells) == 8*run/smallestCell && r.misplaced(m) == 0
	})
}
