// Package cluster reads what a launcher's environment says of this process: its job, and its place in it.
package cluster

import (
	"cmp"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// A Place is where in a job a process is. The zero value is outside any.
type Place struct {
	Job string // Slurm's id
	// Unit is "rank", or "task" under Slurm alone, where one task may start many ranks. It is empty without a launcher.
	Unit        string
	Index, Size int // Size is 0 if unknown
	Local       int // the index among those on this host
	Labels      []string
}

// launchers name their variables, the innermost launcher first. Slurm sets the size of a step only under srun.
var launchers = []struct{ unit, index, size, local string }{
	{"rank", "RANK", "WORLD_SIZE", "LOCAL_RANK"},
	{"rank", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
	{"rank", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
	{"task", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
}

// labelled are the variables that become labels. Kubernetes sets none by itself; a manifest passes them in.
var labelled = []struct{ key, variable string }{
	{"slurm.job.id", "SLURM_JOB_ID"}, {"slurm.step.id", "SLURM_STEP_ID"}, {"slurm.job.name", "SLURM_JOB_NAME"},
	{"slurm.node.name", "SLURMD_NODENAME"}, {"torchrun.run.id", "TORCHELASTIC_RUN_ID"},
	{"k8s.namespace.name", "POD_NAMESPACE"}, {"k8s.pod.name", "POD_NAME"}, {"k8s.node.name", "NODE_NAME"},
}

// MaxLabel is the most bytes in a label's value.
const MaxLabel = 256

// Find reads an environment.
func Find(getenv func(string) string) Place {
	number := func(name string) (int, bool) {
		n, err := strconv.ParseUint(getenv(name), 10, 31)
		return int(n), err == nil
	}
	var p Place
	if job, ok := number("SLURM_JOB_ID"); ok {
		p.Job = strconv.Itoa(job)
	}
	for _, l := range labelled {
		value := getenv(l.variable)
		foreign := strings.HasPrefix(l.key, "k8s.") && getenv("KUBERNETES_SERVICE_HOST") == ""
		if value != "" && !foreign {
			p.Labels = append(p.Labels, l.key+"="+strings.ToValidUTF8(value[:min(len(value), MaxLabel)], ""))
		}
	}
	for _, l := range launchers {
		if index, ok := number(l.index); ok {
			p.Unit, p.Index = l.unit, index
			p.Size, _ = number(l.size)
			p.Local, _ = strconv.Atoi(cmp.Or(getenv(l.local), getenv("SLURM_LOCALID")))
			p.Local = max(0, p.Local)
			p.Labels = append(p.Labels, l.unit+"="+strconv.Itoa(index))
			break
		}
	}
	return p
}

// Suffix tells the files of a job's members apart: "-job4711-node7-task3".
func (p Place) Suffix(host string) string {
	suffix := ""
	if p.Job != "" {
		suffix = "-job" + p.Job
	}
	return suffix + "-" + host + p.member()
}

func (p Place) member() string {
	if p.Unit == "" {
		return ""
	}
	return "-" + p.Unit + strconv.Itoa(p.Index)
}

var lastNumber = regexp.MustCompile(`(?:^|[-_.]|rank|task)(\d+)$`)

// Own makes a path that all members of a job were given into one of this member's: run.xtop into run-rank3.xtop.
// A name that ends in the member's number as a word of its own, unlike gpt2.xtop, is left alone.
func (p Place) Own(path string) string {
	if p.Size < 2 {
		return path
	}
	extension := filepath.Ext(path)
	stem := strings.TrimSuffix(path, extension)
	if match := lastNumber.FindStringSubmatch(filepath.Base(stem)); match != nil {
		if n, err := strconv.Atoi(match[1]); err == nil && n == p.Index {
			return path
		}
	}
	return stem + p.member() + extension
}
