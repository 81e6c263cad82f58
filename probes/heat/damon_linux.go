package heat

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"slices"
	"sort"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
	"xtop/recorder"
)

// DAMON is set up through a tree of files, as of Linux 6.2. The machine has one such tree, and changing its number of
// monitors replaces all of them, so xtop uses it only while it is empty.
const (
	damonRoot    = "/sys/kernel/mm/damon/admin/kdamonds/"
	damonCount   = damonRoot + "nr_kdamonds"
	damonState   = damonRoot + "0/state"
	damonContext = damonRoot + "0/contexts/0/"
	// Fixed ranges are never updated, so this interval is free to say whose monitor it is.
	damonMark = damonContext + "monitoring_attrs/intervals/update_us"
	// The request for results has to be there before DAMON's interval ends, which is therefore longer by this.
	damonSlack = 200 * time.Millisecond

	// A monitor would outlive xtop. So a shell waits for its input to close, as it does however xtop ends, and removes it.
	janitorScript = `read -r _
for _ in 1 2 3 4 5 6 7 8; do
	read -r mark <"$1" && [ "$mark" = "$2" ] || exit
	echo off >"$3"
	echo 0 >"$4" && exit
	sleep 1
done`

	// DAMON does not wait for its lock, so a write fails while anyone reads its state.
	damonTries, damonPause = 50, 2 * time.Millisecond
)

// damonFree says why DAMON is not for xtop to use, and changes nothing.
func damonFree() error {
	count, err := os.ReadFile(damonCount)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("this kernel has no DAMON")
	case err != nil || unix.Access(damonCount, unix.W_OK) != nil:
		return errors.New("DAMON needs root")
	case strings.TrimSpace(string(count)) != "0":
		return errors.New("DAMON is in use")
	}
	// The kernel's own users are not in the tree, and shut out all others.
	for _, module := range []string{"damon_stat", "damon_reclaim", "damon_lru_sort"} {
		if enabled, _ := os.ReadFile("/sys/module/" + module + "/parameters/enabled"); strings.HasPrefix(string(enabled), "Y") {
			return fmt.Errorf("DAMON is in use by %s", module)
		}
	}
	return nil
}

// damon has the kernel follow one page of each cell, in one process at a time.
type damon struct {
	layout
	process *target.Process

	lock    *os.File
	janitor *exec.Cmd
	leash   io.Closer
	mark    string
	regions []recorder.HeatRange // as the tree has them
}

func openDAMON() (d *damon, err error) {
	if err := damonFree(); err != nil {
		return nil, err
	}
	d = &damon{mark: strconv.Itoa(1e9 + os.Getpid())}
	if d.lock, err = os.Open(damonCount); err != nil {
		return nil, err
	}
	if unix.Flock(int(d.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil || damonFree() != nil {
		d.lock.Close()
		return nil, errors.New("DAMON is in use")
	}
	d.janitor = exec.Command("/bin/sh", "-c", janitorScript, "xtop-damon", damonMark, d.mark, damonState, damonCount)
	d.janitor.SysProcAttr, d.janitor.Env, d.janitor.Dir = &syscall.SysProcAttr{Setsid: true}, []string{"PATH=/usr/bin:/bin"}, "/"
	if d.leash, err = d.janitor.StdinPipe(); err == nil {
		err = d.janitor.Start()
	}
	if err != nil {
		d.lock.Close()
		return nil, fmt.Errorf("DAMON needs /bin/sh, to remove its monitor if xtop is killed: %w", err)
	}
	if err = writeAll("", damonCount, 1, damonRoot+"0/contexts/nr_contexts", 1, damonMark, d.mark); err == nil {
		err = d.configure()
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// configure asks for the regions that were accessed at all, and for nothing to be done to them.
func (d *damon) configure() error {
	if offered, _ := os.ReadFile(damonContext + "avail_operations"); !strings.Contains(string(offered), "fvaddr") {
		return errors.New("this kernel's DAMON cannot follow a process's addresses")
	}
	const pattern = "schemes/0/access_pattern/"
	err := writeAll(damonContext, "operations", "fvaddr", "targets/nr_targets", 1, "schemes/nr_schemes", 1, "schemes/0/action", "stat",
		pattern+"sz/max", int64(math.MaxInt64), pattern+"nr_accesses/min", 1, pattern+"nr_accesses/max", math.MaxInt32, pattern+"age/max", math.MaxInt32)
	if _, missing := os.Stat(damonContext + "schemes/0/tried_regions"); err == nil && missing != nil {
		return errors.New("this kernel's DAMON does not list regions")
	}
	return err
}

// writeAll takes names under dir and values in turn.
func writeAll(dir string, pairs ...any) error {
	for pair := range slices.Chunk(pairs, 2) {
		path, value := fmt.Sprint(dir, pair[0]), fmt.Sprint(pair[1])
		err := write(path, value)
		for tries := 1; errors.Is(err, unix.EBUSY) && tries < damonTries; tries++ {
			time.Sleep(damonPause)
			err = write(path, value)
		}
		if err != nil {
			return fmt.Errorf("DAMON refuses: %w", err)
		}
	}
	return nil
}

func (d *damon) close() {
	_ = d.leash.Close()
	_ = d.janitor.Wait() // it fails if the monitor was not ours
	d.lock.Close()
}

// ours says whether another program has replaced the monitor.
func (d *damon) ours() error {
	if mark, _ := os.ReadFile(damonMark); strings.TrimSpace(string(mark)) != d.mark {
		return errors.New("another program has taken DAMON over")
	}
	return nil
}

func (d *damon) begin(length time.Duration) error {
	mappings, err := readMappings(d.process)
	if err == nil {
		err = cmp.Or(d.survey(d.process, mappings), d.ours())
	}
	if err != nil {
		return err
	}
	var regions []recorder.HeatRange
	for _, c := range slices.Concat(d.cells...) {
		regions = append(regions, recorder.HeatRange{Start: c.Start, End: c.End})
	}
	if len(regions) == 0 {
		return target.ErrGone
	}
	// With as many regions as it may have, DAMON neither splits nor merges them.
	count, us := max(3, len(regions)), (length + damonSlack).Microseconds()
	settings := []any{
		"targets/0/pid_target", d.process.PID, "monitoring_attrs/nr_regions/min", count, "monitoring_attrs/nr_regions/max", count,
		"monitoring_attrs/intervals/sample_us", us, "monitoring_attrs/intervals/aggr_us", us,
	}
	if !slices.Equal(regions, d.regions) {
		settings = append(settings, "targets/0/regions/nr_regions", len(regions))
		for i, r := range regions {
			settings = append(settings, fmt.Sprint("targets/0/regions/", i, "/start"), r.Start, fmt.Sprint("targets/0/regions/", i, "/end"), r.End)
		}
	}
	if err := writeAll(damonContext, settings...); err != nil {
		d.regions = nil
		return err
	}
	d.regions = regions
	return writeAll("", damonState, "on")
}

func (d *damon) end() ([]recorder.HeatMapping, error) {
	if err := d.ours(); err != nil {
		return nil, err
	}
	err := writeAll("", damonState, "update_schemes_tried_regions") // it returns when the interval ends
	_ = writeAll("", damonState, "off")                             // it has stopped by itself if the process has ended
	if err != nil {
		return nil, err
	}
	const tried = damonContext + "schemes/0/tried_regions/"
	entries, err := os.ReadDir(tried)
	var touched []recorder.HeatRange
	for _, entry := range entries {
		number := func(name string) uint64 {
			text, _ := os.ReadFile(tried + entry.Name() + name)
			n, _ := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
			return n
		}
		if entry.IsDir() {
			touched = append(touched, recorder.HeatRange{Start: number("/start"), End: number("/end")})
		}
	}
	slices.SortFunc(touched, func(a, b recorder.HeatRange) int { return cmp.Compare(a.Start, b.Start) })
	return d.measured(func(c *cell) int64 {
		if i := sort.Search(len(touched), func(i int) bool { return touched[i].End > c.Start }); i < len(touched) && touched[i].Start < c.End {
			return c.Resident
		}
		return 0
	}), err
}
