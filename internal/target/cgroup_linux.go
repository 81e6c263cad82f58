package target

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
)

const listCgroups = "Find a process's with: cat /proc/PID/cgroup"

// A Cgroup is a control group of either version, with those below it. It is known by its path, so one that is removed
// and made again, as when a service restarts, is the same.
type Cgroup struct{ Dir string }

// OpenCgroup returns the cgroup that a directory is.
func OpenCgroup(dir string) (*Cgroup, error) {
	resolved, err := filepath.EvalSymlinks(dir)
	if err == nil {
		resolved, err = filepath.Abs(resolved)
	}
	if err != nil || !isCgroup(resolved) {
		return nil, fault.New(listCgroups, "%s is not the directory of a cgroup", dir)
	}
	switch _, err := os.ReadFile(filepath.Join(resolved, "cgroup.procs")); {
	case errors.Is(err, unix.EOPNOTSUPP):
		return nil, fault.New("Give the cgroup above it", "%s is a cgroup of threads, not of processes", dir)
	case errors.Is(err, fs.ErrPermission):
		return nil, fault.New("Run xtop with sudo", "the cgroup %s is not ours to read: %w", dir, fs.ErrPermission)
	case err != nil:
		return nil, fault.New(listCgroups, "%s is not the directory of a cgroup", dir)
	}
	return &Cgroup{Dir: resolved}, nil
}

func isCgroup(dir string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(dir, &stat) == nil && (stat.Type == unix.CGROUP2_SUPER_MAGIC || stat.Type == unix.CGROUP_SUPER_MAGIC)
}

// FindCgroup takes a directory, a path as /proc/PID/cgroup shows it, or the last part of one: a systemd unit or a
// container's id. Where several hierarchies have it, one in which it holds processes is taken.
func FindCgroup(name string) (*Cgroup, error) {
	if strings.Contains(name, "/") && isCgroup(name) || name == "." {
		return OpenCgroup(name)
	}
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	var empty *Cgroup
	for _, top := range cgroupMounts(string(mounts)) {
		dirs := cgroupsNamed(top, name)
		if len(dirs) > 1 {
			return nil, fault.New("Give one of their directories, such as "+dirs[0], "%d cgroups are named %s", len(dirs), name)
		}
		if len(dirs) == 0 {
			continue
		}
		c, err := OpenCgroup(dirs[0])
		if err != nil || len(c.PIDs()) > 0 {
			return c, err
		}
		if empty == nil {
			empty = c
		}
	}
	if empty == nil {
		return nil, fault.New(listCgroups, "there is no cgroup named %q", name)
	}
	return empty, nil
}

// cgroupMounts returns where hierarchies are mounted, that of version 2 first.
func cgroupMounts(mountinfo string) (dirs []string) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(mountinfo) {
		mount, system, _ := strings.Cut(line, " - ")
		fields := strings.Fields(mount)
		switch {
		case len(fields) < 5:
		case strings.HasPrefix(system, "cgroup2 "):
			dirs = slices.Insert(dirs, 0, unescape.Replace(fields[4]))
		case strings.HasPrefix(system, "cgroup "):
			dirs = append(dirs, unescape.Replace(fields[4]))
		}
	}
	return dirs
}

func cgroupsNamed(top, name string) (dirs []string) {
	if dir := filepath.Join(top, filepath.Clean("/"+name)); name != "" && exists(dir) {
		return []string{dir}
	}
	if name == "" || strings.Contains(name, "/") {
		return nil
	}
	walkCgroups(top, func(dir string) bool {
		// Podman's monitor has a cgroup of its own, with the container's id in its name.
		base := filepath.Base(dir)
		found := dir != top && namesCgroup(name, base) && (base == name || !strings.Contains(base, "-conmon-"))
		if found {
			dirs = append(dirs, dir)
		}
		return !found
	})
	return dirs
}

// namesCgroup knows "nginx" for nginx.service, and the short id of a container for docker-ID.scope and its like.
func namesCgroup(name, base string) bool {
	const shortestID, wholeID = 6, 64
	unit := strings.TrimSuffix(strings.TrimSuffix(base, ".service"), ".scope")
	id := unit[strings.LastIndexAny(unit, "-:")+1:]
	return base == name || unit == name || len(name) >= shortestID && len(id) == wholeID && strings.HasPrefix(id, name)
}

// walkCgroups visits dir, and what is below each directory for which visit returns true.
func walkCgroups(dir string, visit func(dir string) (descend bool)) {
	var stat unix.Stat_t
	if !visit(dir) || unix.Stat(dir, &stat) != nil || stat.Nlink == 2 { // each subdirectory adds a link
		return
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			walkCgroups(filepath.Join(dir, entry.Name()), visit)
		}
	}
}

func exists(cgroup string) bool {
	return unix.Access(filepath.Join(cgroup, "cgroup.procs"), unix.F_OK) == nil
}

// Name is the last part of the cgroup's path.
func (c *Cgroup) Name() string { return filepath.Base(c.Dir) }

// PIDs lists the cgroup's processes in order, without xtop. One that is outside xtop's pid namespace is 0.
func (c *Cgroup) PIDs() (pids []int) {
	walkCgroups(c.Dir, func(dir string) bool {
		text, _ := readProc(dir + "/cgroup.procs")
		for field := range strings.FieldsSeq(string(text)) {
			if pid, err := strconv.Atoi(field); err == nil && pid != self {
				pids = append(pids, pid)
			}
		}
		return true
	})
	slices.Sort(pids)
	return slices.Compact(pids)
}

// Oldest returns the process that has run longest, of those that are ours to read.
func (c *Cgroup) Oldest() (oldest *Process, err error) {
	err = fault.New("Start its work first", "the cgroup %s %w", c.Dir, ErrEmpty)
	for _, pid := range c.PIDs() {
		if pid == 0 {
			err = fault.New("Run xtop on the host, or with --pid=host", "the processes of %s are outside xtop's pid namespace", c.Dir)
		}
		p, failed := Open(pid)
		if failed != nil || oldest != nil && oldest.started <= p.started {
			continue
		}
		switch failed := p.Readable(); {
		case failed == nil:
			oldest = p
		case errors.Is(failed, fs.ErrPermission):
			err = fault.New(fmt.Sprintf("Try: sudo xtop attach %s", c.Dir), "no process of %s is ours to read: %w", c.Dir, fs.ErrPermission)
		}
	}
	if oldest != nil {
		return oldest, nil
	}
	return nil, err
}
