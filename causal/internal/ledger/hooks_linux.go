package ledger

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"xtop/engine"
	"xtop/internal/target"
)

var (
	cLibrary   = regexp.MustCompile(`^(libc|libpthread|ld-musl)[.-]`)
	ownFutexes = regexp.MustCompile(`^libgomp[.-]`)
	driver     = regexp.MustCompile(`^libcuda\.so`)
)

// Follow hooks the places where a process's threads wait and wake, in the files that have not been seen before.
func (l *Ledger) Follow(mappings []target.Mapping) (err error) {
	code := slices.DeleteFunc(slices.Clone(mappings), func(m target.Mapping) bool { return !m.Exec || m.Inode == 0 })
	static := !slices.ContainsFunc(code, func(m target.Mapping) bool { return cLibrary.MatchString(path.Base(m.Path)) })
	for i, m := range code {
		if l.followed[m.Path] != nil {
			continue
		}
		var hooks []engine.Hook
		switch name := path.Base(m.Path); {
		case cLibrary.MatchString(name) || static && i == 0:
			hooks = l.systemHooks(m.Path)
			for _, function := range checkpoints {
				hooks = append(hooks, l.hookAt("checkpoint", engine.Entry, m.Path, function, 0))
			}
		case ownFutexes.MatchString(name):
			hooks = l.systemHooks(m.Path)
		case driver.MatchString(name):
			hooks, l.UsesGPU = l.driverHooks(m.Path), true
		default:
			continue
		}
		link, failure := l.job.Hook(hooks...)
		l.followed[m.Path], err = link, errors.Join(err, failure)
	}
	return err
}

func (l *Ledger) hookAt(program string, kind engine.SiteKind, library, name string, cookie uint64) engine.Hook {
	return engine.Hook{Program: l.programs[program], Site: engine.Site{Kind: kind, Library: library, Name: name}, Cookie: cookie}
}

// systemHooks come first in their links, which Unfollowed relies on.
func (l *Ledger) systemHooks(file string) []engine.Hook {
	return []engine.Hook{
		l.hookAt("enter_system", engine.SyscallEnter, file, l.calls, 0), l.hookAt("leave_system", engine.SyscallExit, file, l.calls, 0),
	}
}

func (l *Ledger) driverHooks(file string) (hooks []engine.Hook) {
	for _, suffix := range []string{"", "_ptsz", "_ptds"} {
		for name, cookie := range launches {
			hooks = append(hooks, l.hookAt("launch", engine.Entry, file, name+suffix, cookie))
		}
		for name, cookie := range syncs {
			hooks = append(hooks,
				l.hookAt("enter_sync", engine.Entry, file, name+suffix, cookie), l.hookAt("leave_sync", engine.Return, file, name+suffix, cookie))
		}
	}
	return hooks
}

// Unfollowed says why some process has no hooks at all in a file where its threads wait, or returns nil.
func (l *Ledger) Unfollowed() error {
	for _, link := range l.followed {
		if link == nil {
			continue
		}
		places := link.Places()
		for _, p := range places {
			works := func(other engine.Place) bool { return other.PID == p.PID && other.Err == nil }
			if p.Err != nil && !slices.ContainsFunc(places, works) {
				return fmt.Errorf("pid %d cannot be hooked: %w", p.PID, p.Err)
			}
		}
	}
	return nil
}

// Watch makes a site a progress point.
func (l *Ledger) Watch(site engine.Site, role Role) (*Hooked, error) {
	program := "visit_code"
	if site.Kind == engine.SyscallExit {
		program = "visit_call"
	}
	return l.hook(l.hookAt(program, site.Kind, site.Library, site.Name, uint64(role)))
}

// WatchPython makes an event of package pycalls a progress point.
func (l *Ledger) WatchPython(event uint64, role Role) (*Hooked, error) {
	return l.hook(l.hookAt("visit_python", engine.SyscallEnter, "libc", "gettid", event<<8|uint64(role)))
}

// HookFunction gives a function a number below Functions, by which it can be a region.
func (l *Ledger) HookFunction(number uint32, library, name string) (*Hooked, error) {
	return l.hook(l.hookAt("enter_function", engine.Entry, library, name, uint64(number)),
		l.hookAt("leave_function", engine.Return, library, name, uint64(number)))
}

// Hooked is a function or a progress point that has been asked for.
type Hooked struct{ link *engine.Link }

func (l *Ledger) hook(hooks ...engine.Hook) (*Hooked, error) {
	link, err := l.job.Hook(hooks...)
	if err != nil {
		return nil, err
	}
	return &Hooked{link}, nil
}

// ErrNotFound says that no file that the job has loaded has the name.
var ErrNotFound = errors.New("no loaded file has it")

// Err says why the hooks are nowhere in force. A function with a refused return is not.
func (h *Hooked) Err() error {
	err := ErrNotFound
	places := h.link.Places()
	for _, p := range places {
		at := slices.IndexFunc(places, func(other engine.Place) bool {
			return other.PID == p.PID && other.Addr == p.Addr && (other.Err != nil || other.InKernel)
		})
		switch {
		case at < 0:
			return nil
		case places[at].InKernel:
			err = errors.New("its code cannot be patched")
		default:
			err = places[at].Err
		}
	}
	return err
}

// Close takes the hooks out.
func (h *Hooked) Close() error { return h.link.Close() }

// CallingLibrary names the file that makes the job's system calls, or is empty if there may be several. Looking for
// them in all files takes long in a large program.
func (l *Ledger) CallingLibrary() string {
	for file := range l.followed {
		if name := path.Base(file); !strings.HasPrefix(name, "libc.so") && !ownFutexes.MatchString(name) && !driver.MatchString(name) {
			return ""
		}
	}
	return "libc"
}
