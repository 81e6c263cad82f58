package heat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/beat"
	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/internal/target"
	"xtop/probes/internal/collect"
	"xtop/recorder"
)

// Config says what to measure and where the events go.
type Config struct {
	Job  *target.Job
	Sink recorder.Sink
	// Budget is the share of one core that measuring may take: 0.01 is 1%.
	Budget float64
	Source recorder.HeatSource // empty for the best that works
	Blocks Blocks

	shortest time.Duration // 0 is shortestInterval
}

const (
	shortestInterval = time.Second
	maxProcesses     = 64
	// touchCost is what a page costs its process the first time that it is touched again: the processor sets the
	// accessed bit by a locked write, with a second walk of the tables in a virtual machine.
	touchCost = 300 * time.Nanosecond
	hugePage  = 2 << 20
	// Finding the nodes costs as much as an interval does, and pages seldom move.
	nodesEvery = 8
)

// A meter measures one process.
type meter interface {
	// begin marks pages as old, for an interval of about that length.
	begin(length time.Duration) error
	end() ([]recorder.HeatMapping, error)
}

type subject struct {
	meter
	source    recorder.HeatSource
	began     recorder.Time // 0 between intervals
	intervals int
	nodes     map[uint64][]int64
}

type collector struct {
	*collect.Collector
	config   Config
	idle     idleFiles // zero unless it is the source
	damon    *damon    // nil unless it is
	subjects map[*target.Process]*subject
	markers  markers
	reclaim  reclaimWatch
	oneNode  bool

	length time.Duration
	cost   time.Duration // since the length was last chosen
	hot    int64         // in the last interval; negative while that is not known

	unlocated, failure error
}

// Check names the source that Run would try first. It changes nothing.
func Check(p *target.Process) (detail string, err error) {
	path := "/proc/self/clear_refs"
	if p != nil {
		path = p.Path("clear_refs")
	}
	if err := unix.Access(path, unix.W_OK); errors.Is(err, fs.ErrNotExist) {
		return "", fault.New("Run the target outside its sandbox", "this kernel does not say which pages are in use")
	} else if err != nil {
		return "", fault.New(collect.TrySudo(p), "the pages of that process are not ours to look at")
	}
	const when = ", if --probes names it"
	files, noIdle := openIdle(idleBitmap)
	if noIdle == nil {
		files.close()
		return "hot memory, located by idle-page tracking" + when, nil
	}
	if noDAMON := damonFree(); noDAMON != nil {
		return fmt.Sprintf("hot memory as totals per mapping%s (%v, and %v)", when, noIdle, noDAMON), nil
	}
	return "hot memory, located by DAMON where it can follow a process" + when, nil
}

// Run measures until ctx ends.
func Run(ctx context.Context, config Config) error {
	if _, err := Check(config.Job.Leader()); err != nil {
		return err
	}
	runtime.LockOSThread() // for its CPU time
	defer runtime.UnlockOSThread()
	nodes, _ := os.ReadFile("/sys/devices/system/node/online")
	c := &collector{
		Collector: collect.New(collect.Config{Probe: recorder.HeatProbe, Job: config.Job, Sink: config.Sink}), config: config,
		subjects: map[*target.Process]*subject{}, markers: markers{}, oneNode: strings.TrimSpace(string(nodes)) == "0",
		length: cmp.Or(config.shortest, shortestInterval), hot: -1,
	}
	if err := c.open(); err != nil {
		return err
	}
	defer c.closeSources()
	for first := true; ; first = false {
		c.timed(c.begin)
		if c.report(); !c.wait(ctx) {
			if first { // a short run is better served by a short interval than by none
				c.end()
			}
			return nil
		}
		c.timed(c.end)
		c.pace()
	}
}

func (c *collector) open() error {
	wanted, noIdle, noDAMON := c.config.Source, error(nil), error(nil)
	if wanted == "" || wanted == recorder.HeatIdle {
		if c.idle, noIdle = openIdle(idleBitmap); noIdle == nil {
			return nil
		}
	}
	if wanted == "" || wanted == recorder.HeatDAMON {
		if c.damon, noDAMON = openDAMON(); noDAMON == nil {
			return nil
		}
	}
	if wanted == "" {
		c.unlocated = fmt.Errorf("%w, and %w", noIdle, noDAMON)
	} else if err := cmp.Or(noIdle, noDAMON); err != nil {
		return &fault.Error{Cause: err, Remedy: "Leave --heat-source out, for totals per mapping"}
	}
	return nil
}

func (c *collector) closeSources() {
	if c.idle.bitmap != nil {
		c.idle.close()
	}
	if c.damon != nil {
		c.damon.close()
	}
	c.idle, c.damon = idleFiles{}, nil
}

func (c *collector) timed(work func()) {
	var before, after unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before) // every kernel has this clock
	work()
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after)
	c.cost += time.Duration(after.Nano() - before.Nano())
}

// largest returns the processes to measure, by resident size.
func (c *collector) largest() []*target.Process {
	sizes := map[*target.Process]int64{}
	for _, p := range c.Job.Processes() {
		if stat, err := p.Totals(); err == nil {
			sizes[p] = stat.RSS
		}
	}
	all := slices.SortedFunc(maps.Keys(sizes), func(a, b *target.Process) int { return cmp.Compare(sizes[b], sizes[a]) })
	if len(all) > maxProcesses {
		c.failure = fault.New("Attach to fewer", "only the %d largest of %d processes are measured", maxProcesses, len(all))
	}
	return all[:min(len(all), maxProcesses)]
}

func (c *collector) begin() {
	c.failure = nil
	earlier, short := c.subjects, c.reclaim.short()
	c.subjects = map[*target.Process]*subject{}
	for i, p := range c.largest() {
		s := cmp.Or(earlier[p], &subject{})
		switch c.subjects[p] = s; {
		case c.damon != nil && i == 0:
			if c.damon.process != p {
				c.damon.process, c.damon.layout = p, layout{}
			}
			s.source, s.meter = recorder.HeatDAMON, c.damon
		case c.idle.bitmap == nil:
			s.source, s.meter = recorder.HeatReferenced, referenced{p, short}
		case s.meter == nil:
			s.source, s.meter = recorder.HeatIdle, &idle{idleFiles: c.idle, process: p}
		}
		if c.check(p, s, s.begin(c.length)) {
			s.began = recorder.Now()
		}
	}
}

// check reports whether err is nil. A source that locates is given up at its first failure.
func (c *collector) check(p *target.Process, s *subject, err error) bool {
	switch {
	case err == nil || errors.Is(err, target.ErrGone) || !p.Alive():
	case errors.Is(err, errPressure):
		c.failure = fault.New("It goes on when the pressure has passed", "%w", err)
	case errors.Is(err, fs.ErrPermission):
		c.failure = fault.New(collect.TrySudo(p), "the pages of pid %d are not ours to look at", p.PID)
	case s.source == recorder.HeatReferenced:
		c.failure = fault.New("See: xtop doctor", "%w", err)
	default:
		c.unlocated = err
	}
	return err == nil
}

// wait repeats the working set each second, as meters are read, and reports whether the interval has run its length.
func (c *collector) wait(ctx context.Context) bool {
	for over := time.After(c.length); ; {
		select {
		case <-ctx.Done():
			return false
		case <-over:
			return true
		case <-beat.After(time.Second):
			c.emitMeter()
		}
	}
}

func (c *collector) emitMeter() {
	if c.hot >= 0 {
		c.Sink.Emit(&recorder.Reading{Time: recorder.Now(), Metric: recorder.JobHot, Value: c.hot})
	}
}

func (c *collector) end() {
	now := recorder.Now()
	c.hot = -1
	for p, s := range c.subjects {
		if s.began == 0 {
			continue
		}
		h := recorder.Heat{Time: now, Length: now.Sub(s.began), PID: p.PID, Source: s.source}
		if s.source == recorder.HeatDAMON {
			h.Length = c.length + damonSlack
		}
		mappings, err := s.end()
		if s.began = 0; !c.check(p, s, err) || len(mappings) == 0 {
			continue
		}
		c.hot = max(0, c.hot)
		c.place(p, s, mappings)
		for _, m := range mappings {
			if c.hot += m.Hot; s.source == recorder.HeatReferenced {
				small := float64(m.Hot) * (1 - float64(min(m.Huge, m.Resident))/float64(m.Resident))
				c.cost += time.Duration(small/float64(pageSize)+float64(m.Huge/hugePage)) * touchCost
			}
		}
		h.Mappings = shorten(mappings)
		c.markers.divide(&h, c.config.Blocks)
		c.Sink.Emit(&h)
	}
	if c.emitMeter(); c.unlocated != nil && (c.damon != nil || c.idle.bitmap != nil) {
		c.closeSources()
	}
}

// place gives the mappings their NUMA nodes.
func (c *collector) place(p *target.Process, s *subject, mappings []recorder.HeatMapping) {
	unknown := slices.ContainsFunc(mappings, func(m recorder.HeatMapping) bool { return m.Resident >= hugePage && s.nodes[m.Start] == nil })
	if !c.oneNode && (unknown || s.intervals%nodesEvery == 0) {
		if f, err := os.Open(p.Path("numa_maps")); err == nil {
			s.nodes = parseNodes(f)
			f.Close()
		}
	}
	s.intervals++
	for i, m := range mappings {
		if mappings[i].Nodes = []int64{m.Resident}; !c.oneNode {
			mappings[i].Nodes = share(m.Resident, s.nodes[m.Start])
		}
	}
}

// pace chooses the next interval's length. A longer one has a larger working set, so it changes only when it must, or
// can be halved.
func (c *collector) pace() {
	step := cmp.Or(c.config.shortest, shortestInterval)
	if needed := (time.Duration(float64(c.cost)/c.config.Budget)/step + 1) * step; needed > c.length || 2*needed <= c.length {
		c.length = needed
	}
	c.cost = 0
}

func (c *collector) report() {
	state, detail := recorder.ProbeOK, "totals per mapping"
	if c.damon != nil {
		detail = "DAMON"
	} else if c.idle.bitmap != nil {
		detail = "idle pages"
	}
	var cause, remedy string
	if c.failure != nil {
		state = recorder.ProbeDegraded
		cause, remedy = fault.Split(c.failure)
	} else if c.unlocated != nil {
		state, cause = recorder.ProbeDegraded, "hot pages are counted by mapping and not located: "+c.unlocated.Error()
		remedy = "Locating needs root, and a kernel with idle-page tracking or with DAMON free"
	}
	c.Status(state, detail+", every "+format.Duration(c.length), cause, remedy)
}
