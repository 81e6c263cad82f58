package hook

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"xtop/internal/target"
	"xtop/internal/target/inject"
)

// New code is found by polling. Where it must be hooked before it runs, the process waits for xtop, for a bounded
// time and only while the lease holds: in the dynamic loader, and in a command of xtop's at every exec.

const (
	// loaderFunction is empty. A dynamic loader calls it for debuggers, whenever its libraries change.
	loaderFunction = "_dl_debug_state"

	loaderPatience  = 250 * time.Millisecond
	commandPatience = 1500 * time.Millisecond
	nap             = 10 * time.Millisecond // the unit in which hits wait
)

// inCommand reports whether the process is, or descends from, a command that xtop has started and wants hooks in.
func (p *process) inCommand() bool {
	return slices.ContainsFunc(p.links(), func(l *Link) bool { return l.job.command && !l.job.alone })
}

// awaitAt makes the process wait for xtop at a function of its loader or its C library.
func (w *wishes) awaitAt(p *process, function string, v verb, patience time.Duration) {
	for _, m := range p.modules {
		base := path.Base(m.mapping.Path)
		if !strings.HasPrefix(base, "ld-") && !m.is("libc") || m.open() != nil {
			continue
		}
		symbol, ok := m.file.elf.LookupDynamic(function)
		if !ok {
			continue
		}
		for _, f := range m.find(query{kind: Entry, addr: symbol.Addr}, false) {
			if f.err == nil {
				f.steps = []step{{m, f.steps[0].point, v}}
				w.all = append(w.all, &wish{finding: f, module: m, cookie: uint64(patience / nap)})
			}
		}
	}
}

// followExecs returns once each process that has announced an exec is traced, so that atExec will be called.
func (g *group) followExecs() {
	for i := range g.control.execs {
		entry := &g.control.execs[i]
		if atomic.LoadUint64(&entry.pid) == 0 {
			continue
		}
		pid, name := atomic.SwapUint64(&entry.pid, 0), atomic.LoadUint64(&entry.path)
		g.census()
		for _, p := range g.processes {
			if uint64(p.ownPID()) == pid && p.inCommand() && p.mayTraceExec(name) {
				traced := make(chan struct{})
				g.running.Go(func() { p.target.FollowExec(func() { close(traced) }, p.atExec, loaderPatience) })
				<-traced
			}
		}
	}
}

// mayTraceExec reports whether the name at an address is that of a program which gains no privileges, as it would
// not under a tracer.
func (p *process) mayTraceExec(addr uint64) bool {
	const maxInterpreters = 4
	text := make([]byte, unix.PathMax)
	_, _ = p.target.ReadMemory(text, addr) // it may end before a page that is not mapped
	name := unix.ByteSliceToString(text)
	for range maxInterpreters {
		from := "root"
		if !path.IsAbs(name) {
			from = "cwd/"
		}
		f, err := target.OpenRegular(p.target.Path(from + name))
		if err != nil {
			return false
		}
		info, err := f.Stat()
		capabilities, _ := unix.Fgetxattr(int(f.Fd()), "security.capability", nil)
		n, _ := f.Read(text[:256])
		f.Close()
		if err != nil || info.Mode()&(os.ModeSetuid|os.ModeSetgid) != 0 || info.Mode()&0o111 == 0 || capabilities > 0 {
			return false
		}
		line, script := bytes.CutPrefix(text[:n], []byte("#!"))
		if _, err := fmt.Sscan(string(line), &name); !script || err != nil {
			return bytes.HasPrefix(line, []byte("\x7fELF"))
		}
	}
	return false
}

// atExec hooks a program before its first instruction.
func (p *process) atExec(t *target.Stopped) func() {
	release, err := inject.Park(p.target, t, commandPatience)
	if err != nil {
		return nil // it is hooked a little later, or says then why not
	}
	return func() {
		defer release()
		g := p.group
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.processes[p.target.PID] == p && p.open() == nil {
			p.awaitLoader = true
			p.update(commandPatience)
		}
	}
}
