package session

import (
	"math"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestProbesAndTheirBudgets(t *testing.T) {
	first := []string{ProbeCPU, ProbePython, ProbeGPU, ProbeCUDA}
	for _, c := range []struct {
		options   Options
		want      []string
		cpu, cuda float64
	}{
		{Options{}, first, 0.01, 0.03},
		{Options{NoInject: true, Probes: first}, []string{"cpu", "python", "gpu"}, 0.03, 0},
		{Options{Probes: []string{"python"}}, []string{"cpu", "python"}, 0.03, 0},
		{Options{Probes: []string{"cuda", "python"}}, []string{"python", "cuda"}, 0, 0.03},
	} {
		c.options.Budget = 0.03
		got := slices.DeleteFunc(slices.Clone(first), func(probe string) bool { return !c.options.wants(probe) })
		cpu, cuda := c.options.budgetOf(ProbeCPU), c.options.budgetOf(ProbeCUDA)
		if !slices.Equal(got, c.want) || math.Abs(cpu-c.cpu)+math.Abs(cuda-c.cuda) > 1e-9 {
			t.Errorf("%+v: %v with %v and %v, want %v with %v and %v", c.options, got, cpu, cuda, c.want, c.cpu, c.cuda)
		}
	}
}

func TestSpillPrefersADisk(t *testing.T) {
	const memory, disk = "/dev/shm", "."
	var inMemory, onDisk unix.Statfs_t
	if unix.Statfs(memory, &inMemory) != nil || inMemory.Type != unix.TMPFS_MAGIC ||
		unix.Statfs(disk, &onDisk) != nil || unsuitable[uint32(onDisk.Type)] != "" {
		t.Skip("needs a tmpfs at /dev/shm and a checkout on a local disk")
	}
	if spill, err := chooseSpill([]string{"", "/no/such/dir", memory, disk}); spill != (Spill{Dir: disk}) {
		t.Errorf("with a disk: %+v, %v", spill, err)
	}
	if spill, err := chooseSpill([]string{memory}); spill != (Spill{Dir: memory, Drawback: "in memory"}) {
		t.Errorf("with only memory: %+v, %v", spill, err)
	}
	if spill, err := chooseSpill([]string{"/no/such/dir"}); err == nil {
		t.Errorf("with nowhere to write: %+v", spill)
	}
}
