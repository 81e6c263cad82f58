//go:build unix

package stacks

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"xtop/internal/fault"
	"xtop/internal/jit"
	"xtop/internal/target"
	"xtop/recorder"
)

const (
	// A runtime's files are read no more often than this, and looked for no more often than that.
	readNamesEvery  = time.Millisecond
	findNamesEvery  = 250 * time.Millisecond
	clocksDifferBy  = time.Second
	notableUnnamed  = 5 // percent of the frames in generated code
	framesPerReport = 200
)

// A jitRuntime is one that xtop can give advice on. Any other's perf map or jitdump file is read all the same.
type jitRuntime struct {
	name    string
	files   *regexp.Regexp
	unnamed *recorder.Symbol
	// remedy gets a map. refresh, if set, is for one that is written once and grows old, and unbuffer for a jitdump file
	// that lags. PID stands for the process's.
	remedy, refresh, unbuffer string
}

func unnamed(what string) *recorder.Symbol {
	return &recorder.Symbol{Kind: recorder.FrameNative, Name: "[unnamed " + what + "]"}
}

var (
	jitRuntimes = []*jitRuntime{
		{
			name: "Node", files: regexp.MustCompile(`^(node|nodejs|libnode\.so.*)$`), unnamed: unnamed("JavaScript"),
			remedy:   "Start node with --perf-basic-prof --interpreted-frames-native-stack, or put them in NODE_OPTIONS",
			unbuffer: "Start node with --perf-basic-prof too",
		},
		{
			name: "JVM", files: regexp.MustCompile(`^libjvm\.so$`), unnamed: unnamed("Java code"),
			remedy:  "While xtop runs, have it write one (JDK 17 or later): jcmd PID Compiler.perfmap",
			refresh: "While xtop runs, renew it: jcmd PID Compiler.perfmap",
		},
		{
			name: ".NET", files: regexp.MustCompile(`^libcoreclr\.so$`), unnamed: unnamed(".NET code"),
			remedy: "Start it with DOTNET_PerfMapEnabled=1",
		},
	}
	otherRuntime = &jitRuntime{name: "JIT", unnamed: unnamed("generated code"), remedy: "See the runtime's options for perf"}

	dumpName = regexp.MustCompile(`^jit-\d+\.dump$`)
)

// generatedNames names the generated code of one program, from its jitdump file or else its perf map. Either may
// appear at any time, even as the process ends.
type generatedNames struct {
	process *target.Process
	mapName string
	started time.Time

	mu             sync.Mutex
	runtime        *jitRuntime
	scanned        *space
	tmp            *target.Files
	dump, perfMap  *jit.File
	refusal        error // why the perf map that is there is not used
	readAt, lookAt recorder.Time
	// late stands for the code that has no name yet. A map that is written anew gets another, for its addresses are
	// then other code's.
	late     *recorder.Module
	versions int
	counts   struct{ frames, unnamed int }
	percent  int // of the last frames that had no name
}

func (p *Process) generatedNames() *generatedNames {
	if known := p.generated.Load(); known != nil || p.target == nil {
		return known
	}
	p.generated.CompareAndSwap(nil, &generatedNames{
		process: p.target, runtime: otherRuntime, started: p.target.Started(), mapName: fmt.Sprintf("perf-%d.map", p.target.OwnPID()),
	})
	return p.generated.Load()
}

// frame names an address of generated code that ran at that time, and reports false if nothing is ever likely to.
func (g *generatedNames) frame(s *space, pc uint64, at recorder.Time) (recorder.Frame, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.scan(s)
	if at = cmp.Or(at, now()); g.readAt < at {
		g.read(findNamesEvery)
	}
	if g.runtime == otherRuntime && g.dump == nil && g.perfMap == nil {
		return recorder.Frame{}, false
	}
	symbol := g.find(pc, at)
	if g.counts.frames++; symbol == nil {
		g.counts.unnamed++
	}
	if symbol != nil {
		// The trampolines of "python -X perf" repeat frames that xtop reads itself.
		return recorder.Frame{Symbol: symbol, Interpreter: strings.HasPrefix(symbol.Name, "py::") && s.process.python.found.Load() != nil}, true
	}
	if g.late == nil {
		g.late = &recorder.Module{Kind: recorder.FrameNative, Path: "[" + g.runtime.name + "]", Symbols: lateNames{g}}
	}
	return recorder.Frame{Module: g.late, Addr: pc}, true
}

func (g *generatedNames) find(pc uint64, at recorder.Time) *recorder.Symbol {
	for _, f := range [...]*jit.File{g.dump, g.perfMap} {
		if f != nil {
			if symbol := f.Find(pc, at); symbol != nil {
				return symbol
			}
		}
	}
	return nil
}

// scan looks among the mappings for the runtime, and for its jitdump file, which it maps so that perf will notice it.
func (g *generatedNames) scan(s *space) {
	if s == g.scanned || s.replaced != 0 {
		return
	}
	g.scanned = s
	for _, r := range s.regions {
		if r.mapping.Inode == 0 {
			continue
		}
		name := path.Base(r.mapping.Path)
		if g.runtime == otherRuntime {
			if i := slices.IndexFunc(jitRuntimes, func(known *jitRuntime) bool { return known.files.MatchString(name) }); i >= 0 {
				g.runtime = jitRuntimes[i]
			}
		}
		if g.dump == nil && strings.HasPrefix(name, "jit-") && dumpName.MatchString(name) {
			if f, err := g.process.OpenMapped(r.mapping); err == nil {
				g.dump, g.readAt = jit.NewDump(f, g.process.ClockLead()), 0
			}
		}
	}
}

// read takes in some of what the runtime has written, and reports whether more is waiting.
func (g *generatedNames) read(lookEvery time.Duration) (more bool) {
	at := now()
	if g.lookAt == 0 || at.Sub(g.lookAt) >= lookEvery {
		g.lookAt = at
		g.refusal = g.openPerfMap()
	}
	g.readAt = at.Add(readNamesEvery)
	more = g.dump != nil && g.dump.Read()
	if g.perfMap != nil {
		if more = g.perfMap.Read() || more; g.perfMap.Versions != g.versions {
			g.startAfresh()
		}
	}
	return more
}

// startAfresh is for a new perf map.
func (g *generatedNames) startAfresh() {
	g.versions, g.late, g.counts.frames, g.counts.unnamed, g.percent = g.perfMap.Versions, nil, 0, 0, 0
}

// openPerfMap takes the file that has the map's name now, if it is this process's: anyone can write to /tmp.
func (g *generatedNames) openPerfMap() error {
	if files, err := g.process.Files(); err == nil && (g.tmp == nil || g.tmp.UID() != files.UID()) {
		if tmp, err := files.Within("/tmp"); err == nil {
			g.tmp = tmp
		}
	}
	if g.tmp == nil {
		return nil
	}
	f, err := g.tmp.Open(g.mapName)
	if err != nil {
		return errors.Unwrap(err)
	}
	info, err := f.Stat()
	switch {
	case err != nil || g.perfMap != nil && g.perfMap.Is(info):
	case !ownedBy(info, g.tmp.UID()) && !ownedBy(info, 0):
		err = errors.New("it belongs to another user")
	case info.ModTime().Before(g.started.Add(-clocksDifferBy)):
		err = errors.New("it is older than the process")
	default:
		if g.perfMap != nil {
			g.perfMap.Close()
		}
		g.perfMap = jit.NewPerfMap(f)
		g.startAfresh()
		return nil
	}
	f.Close()
	return err
}

func ownedBy(info os.FileInfo, uid int) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == uid
}

// catchUp reads all that has been written, as far as the limits on time allow, and leaves samples a turn between its parts.
func (g *generatedNames) catchUp() {
	for more, first := true, true; more; first = false {
		g.mu.Lock()
		more = (!first || g.readAt < now()) && g.read(readNamesEvery)
		g.mu.Unlock()
	}
}

// lateNames is the recorder.LateSymbolizer of code that was sampled before it was listed.
type lateNames struct{ *generatedNames }

func (l lateNames) Lookup(addr uint64) (recorder.Symbol, bool) {
	l.catchUp()
	l.mu.Lock()
	defer l.mu.Unlock()
	if symbol := l.find(addr, now()); symbol != nil {
		return *symbol, true
	}
	return *l.runtime.unnamed, false
}

func (l lateNames) Function(addr uint64) recorder.Symbol {
	symbol, _ := l.Lookup(addr)
	return symbol
}

func (lateNames) Source(uint64) []recorder.Symbol { return nil }

// JITStatus says how the process's generated code is named, as in "Node, perf map", and why some is not. It returns
// neither if the process has no runtime that xtop knows, and no map.
func (p *Process) JITStatus() (detail string, err error) {
	g := p.generated.Load()
	if g == nil {
		return "", nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.read(readNamesEvery)
	file, kind := g.dump, "jitdump file"
	if file == nil {
		file, kind = g.perfMap, "perf map"
	}
	if g.counts.frames >= framesPerReport {
		g.percent = 100 * g.counts.unnamed / g.counts.frames
		g.counts.frames, g.counts.unnamed = 0, 0
	}
	r, pid := g.runtime, g.process.PID
	fail := func(remedy, cause string, args ...any) error {
		return fault.New(strings.ReplaceAll(remedy, "PID", fmt.Sprint(pid)), cause, args...)
	}
	switch {
	case file == nil && g.refusal != nil && !errors.Is(g.refusal, fs.ErrNotExist):
		return r.name, fail("Remove that file. "+r.remedy, "/tmp/%s of pid %d is not used: %w", g.mapName, pid, g.refusal)
	case file == nil && r == otherRuntime:
		return "", nil
	case file == nil:
		return r.name, fail(r.remedy, "the code that pid %d compiles has no names, as it has written no perf map or jitdump file", pid)
	case file.Err() != nil:
		err = fail("Restart the process for a new one", "part of the %s of pid %d is left out: %w", kind, pid, file.Err())
	case g.dump == nil && r.refresh != "" && g.percent >= notableUnnamed:
		err = fail(r.refresh, "pid %d runs code that it has compiled since it wrote its perf map", pid)
	case g.perfMap == nil && r.unbuffer != "" && g.percent >= notableUnnamed:
		err = fail(r.unbuffer, "the code that pid %d compiled last has no names until it writes out the end of its jitdump file", pid)
	}
	return r.name + ", " + kind, err
}

// CheckJIT is JITStatus for a process that has not been sampled.
func (p *Process) CheckJIT() (detail string, err error) {
	p.refreshIfDue()
	if g := p.generatedNames(); g != nil {
		g.mu.Lock()
		g.scan(p.current())
		g.mu.Unlock()
		g.catchUp()
	}
	return p.JITStatus()
}
