package meters

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"xtop/internal/target"
)

// owners turns the driver's pids into ours. Depending on its version and on the call, the driver numbers a process
// as the host does, as we do, or as the process's own container does, so a number alone proves nothing.
type owners struct {
	known      map[*target.Process]*identity
	recognised bool // some pid of the driver's has been matched
	ours       bool // the pids come from our own /proc
}

type identity struct {
	pids    []int // in our namespace, then in those nested in it
	usesGPU bool  // once seen to
}

// update makes processes the candidates.
func (o *owners) update(processes []*target.Process) {
	known := make(map[*target.Process]*identity, len(processes))
	for _, p := range processes {
		if known[p] = o.known[p]; known[p] == nil {
			known[p] = &identity{pids: namespacePIDs(p)}
		}
	}
	o.known = known
}

// find returns our pid for one of the driver's, if exactly one candidate fits.
func (o *owners) find(driverPID int) (pid int, ok bool) {
	if o.ours {
		return driverPID, true
	}
	var nested []int
	for p, id := range o.known {
		if !slices.Contains(id.pids, driverPID) {
			continue
		}
		if id.usesGPU = id.usesGPU || usesGPU(p); !id.usesGPU {
			continue
		}
		if p.PID == driverPID {
			o.recognised = true
			return p.PID, true
		}
		nested = append(nested, p.PID)
	}
	if len(nested) != 1 || isGPUProcess(driverPID) {
		return 0, false
	}
	o.recognised = true
	return nested[0], true
}

// findOnMachine is find among all processes, which are listed only if the pid is not plainly ours.
func (o *owners) findOnMachine(driverPID int) (int, bool) {
	if o.ours || isGPUProcess(driverPID) {
		return driverPID, true
	}
	if o.known == nil {
		var all []*target.Process
		pids, _ := target.All()
		for _, pid := range pids {
			if p, err := target.Open(pid); err == nil {
				all = append(all, p)
			}
		}
		o.update(all)
	}
	return o.find(driverPID)
}

// holdsDevice reports whether a candidate has /dev/nvidiaN open.
func (o *owners) holdsDevice(minor int) bool {
	for p := range o.known {
		dir := p.Path("fd")
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if link, _ := os.Readlink(path.Join(dir, entry.Name())); path.Base(link) == fmt.Sprint("nvidia", minor) {
				return true
			}
		}
	}
	return false
}

func namespacePIDs(p *target.Process) []int {
	pids := []int{p.PID}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID))
	_, line, _ := strings.Cut(string(status), "\nNSpid:")
	line, _, _ = strings.Cut(line, "\n")
	for field := range strings.FieldsSeq(line) {
		if pid, err := strconv.Atoi(field); err == nil && pid != p.PID {
			pids = append(pids, pid)
		}
	}
	return pids
}

// isGPUProcess reports whether pid, read as one of ours, is a process that uses a GPU.
func isGPUProcess(pid int) bool {
	p, err := target.Open(pid)
	return err == nil && usesGPU(p)
}

// usesGPU reports whether the process maps NVIDIA's driver. Another user's cannot be looked into; on the host, where
// the driver's numbers are ours, it is believed unless it is a kernel thread or init.
func usesGPU(p *target.Process) bool {
	mappings, err := p.Mappings()
	if errors.Is(err, fs.ErrPermission) {
		const hostNamespace = "pid:[4026531836]" // fixed by the kernel
		namespace, _ := os.Readlink("/proc/self/ns/pid")
		info, err := p.Info()
		return namespace == hostNamespace && err == nil && len(info.Command) > 0 && p.PID != 1
	}
	return slices.ContainsFunc(mappings, func(m target.Mapping) bool {
		return strings.HasPrefix(m.Path, "/dev/nvidia") || strings.HasPrefix(path.Base(m.Path), "libcuda.so")
	})
}
