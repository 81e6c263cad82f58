package target

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"xtop/internal/fault"
)

const giveItACgroup = "Let xtop start the command, or start it with: systemd-run --scope COMMAND"

// unifiedCgroup returns the process's cgroup of version 2.
func (p *Process) unifiedCgroup() (*Cgroup, error) {
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	tops := cgroupMounts(string(mounts))
	if len(tops) == 0 || !isUnified(tops[0]) {
		return nil, fault.New("Mount cgroup2, or boot with systemd.unified_cgroup_hierarchy=1", "no cgroups of version 2 are mounted")
	}
	text, err := os.ReadFile(p.Path("cgroup"))
	if err != nil {
		return nil, ErrGone
	}
	_, path, _ := strings.Cut("\n"+string(text), "\n0::")
	// What is mounted may begin further down than the path does.
	for parts := strings.Split(strings.TrimSuffix(path, "\n"), "/"); len(parts) > 0; parts = parts[1:] {
		if dir := filepath.Join(tops[0], filepath.Join("/", filepath.Join(parts[1:]...))); lists(dir, p.PID) {
			return &Cgroup{Dir: dir}, nil
		}
	}
	return nil, fault.New("Run xtop on the host", "the cgroup of pid %d is not under %s", p.PID, tops[0])
}

func isUnified(dir string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(dir, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC
}

func lists(dir string, pid int) bool {
	text, _ := readProc(dir + "/cgroup.procs")
	return slices.Contains(strings.Fields(string(text)), strconv.Itoa(pid))
}

// OwnCgroup returns the cgroup of version 2 that the job is in, if it holds no other process.
func (j *Job) OwnCgroup() (c *Cgroup, err error) {
	if c = j.Cgroup; c == nil {
		if c, err = j.Root.unifiedCgroup(); err != nil {
			return nil, err
		}
	}
	holdsSelf := false
	walkCgroups(c.Dir, func(dir string) bool {
		holdsSelf = holdsSelf || lists(dir, self)
		return !holdsSelf
	})
	switch {
	case !isUnified(c.Dir):
		return nil, fault.New("Give one of version 2", "the cgroup %s is of version 1", c.Dir)
	case unix.Access(filepath.Join(c.Dir, "cgroup.type"), unix.F_OK) != nil: // every other has that file
		return nil, fault.New(giveItACgroup, "the job is in the root cgroup, with the rest of the machine")
	case holdsSelf:
		return nil, fault.New(giveItACgroup, "the job's cgroup %s holds xtop too", c.Dir)
	case j.Cgroup != nil:
		return c, nil
	}
	pids := c.PIDs()
	j.Refresh()
	for _, pid := range pids {
		if pid == 0 {
			return nil, fault.New("Run xtop on the host", "the job's cgroup %s also holds processes outside xtop's pid namespace", c.Dir)
		}
		if p, err := Open(pid); err == nil && j.Member(pid) == nil && p.Alive() {
			return nil, fault.New("Give them all with --cgroup "+c.Dir+", or let xtop start the command",
				"the job's cgroup also holds pid %d, which is not of the job", pid)
		}
	}
	return c, nil
}

const isolatedPrefix = "xtop-job-"

// Isolate moves the process into a new cgroup below its own, whose limits therefore still hold.
func (p *Process) Isolate() (*Cgroup, error) {
	parent, err := p.unifiedCgroup()
	if err != nil {
		return nil, err
	}
	entries, _ := os.ReadDir(parent.Dir)
	for _, entry := range entries { // those of xtops that were killed
		pid, ours := strings.CutPrefix(entry.Name(), isolatedPrefix)
		if ours && (pid == strconv.Itoa(p.PID) || unix.Access("/proc/"+pid, unix.F_OK) != nil) {
			_ = unix.Rmdir(filepath.Join(parent.Dir, entry.Name())) // one that is in use stays
		}
	}
	c := &Cgroup{Dir: filepath.Join(parent.Dir, isolatedPrefix+strconv.Itoa(p.PID))}
	if err = os.Mkdir(c.Dir, 0o755); err == nil {
		if err = c.take(p.PID); err != nil {
			_ = unix.Rmdir(c.Dir)
		}
	}
	if err != nil {
		return nil, fault.New("Run xtop where it can write to "+parent.Dir, "give the command a cgroup: %w", err)
	}
	return c, nil
}

func (c *Cgroup) take(pid int) error {
	return os.WriteFile(filepath.Join(c.Dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
}

// Dissolve removes a cgroup that Isolate made. The processes that are left go back to the one above.
func (c *Cgroup) Dissolve() (err error) {
	const rounds = 10 // they may fork meanwhile
	parent := Cgroup{Dir: filepath.Dir(c.Dir)}
	for range rounds {
		text, _ := readProc(c.Dir + "/cgroup.procs")
		for field := range strings.FieldsSeq(string(text)) {
			if pid, _ := strconv.Atoi(field); pid > 0 {
				_ = parent.take(pid) // it may have ended
			}
		}
		if err = unix.Rmdir(c.Dir); !errors.Is(err, unix.EBUSY) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("remove the cgroup %s: %w", c.Dir, err)
	}
	return nil
}
