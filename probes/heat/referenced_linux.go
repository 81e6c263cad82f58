package heat

import (
	"bytes"
	"errors"
	"os"
	"regexp"
	"time"

	"xtop/internal/target"
	"xtop/recorder"
)

// errPressure keeps xtop from making pages look unused while the kernel is choosing which to evict.
var errPressure = errors.New("paused while the machine is short of memory, since pages whose referenced bits are cleared are evicted sooner")

// A reclaimWatch holds the kernel's counts of the pages that it has considered for eviction.
type reclaimWatch struct{ scanned string }

// short reports whether reclaim has run since the last call, and tasks wait for memory. Compaction alone makes them wait too.
func (w *reclaimWatch) short() bool {
	counters, _ := os.ReadFile("/proc/vmstat")
	before := w.scanned
	w.scanned = string(bytes.Join(scanCounter.FindAll(counters, -1), nil))
	pressure, _ := os.ReadFile("/proc/pressure/memory")
	return before != "" && before != w.scanned && underPressure(string(pressure))
}

var scanCounter = regexp.MustCompile(`pgscan_.*`)

// referenced needs only the owner's rights. The kernel clears the bits of all pages, and adds them up by mapping.
type referenced struct {
	process *target.Process
	paused  bool
}

func (r referenced) begin(time.Duration) error {
	if r.paused {
		return errPressure
	}
	// Nothing but 1 is harmless: 4 would write-protect every page, and spoil a checkpoint that is being made.
	return write(r.process.Path("clear_refs"), "1")
}

func (r referenced) end() ([]recorder.HeatMapping, error) { return readMappings(r.process) }

func readMappings(p *target.Process) ([]recorder.HeatMapping, error) {
	f, err := os.Open(p.Path("smaps"))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return parseSmaps(f)
}

// write sets a file of /proc or /sys.
func write(path, value string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}
