package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"xtop/internal/bench/measure"
)

// A workload is one of testdata/gpu/workloads.py, with the turns that make its figures tight enough.
type workload struct {
	name                       string
	controlTurns, turns, exact int
	launchBound                bool
}

var workloads = []workload{
	{"tiny", 100, 200, 20, true},
	{"decode", 400, 600, 100, true},
	{"train", 40, 100, 50, false},
	{"graph", 10, 120, 40, false},
}

// A comparison is three identical jobs that take turns on the GPU, so that drift in the machine's speed cancels.
type comparison struct {
	xtop                    measure.Xtop
	dir                     string
	plain, traced, profiled job
	// How the other two differ from plain before anything has touched them. Where a process's memory lies on the GPU
	// changes the time of tiny kernels by up to a tenth.
	control, theirControl map[string]measure.Estimate
}

func main() {
	binary := flag.String("xtop", "", "the binary to measure; built from the checkout if empty")
	keep := flag.String("keep", "", "a directory for the recordings")
	scale := flag.Float64("turns", 1, "a factor on the number of turns")
	flag.Parse()
	for i := range workloads {
		w := &workloads[i]
		w.controlTurns, w.turns = max(5, int(*scale*float64(w.controlTurns))), max(5, int(*scale*float64(w.turns)))
	}
	if err := run(*binary, *keep); err != nil {
		log.Fatal(err)
	}
}

func run(binary, dir string) (err error) {
	if dir == "" {
		if dir, err = os.MkdirTemp("", "xtop-bench"); err != nil {
			return err
		}
		defer os.RemoveAll(dir) //nolint:errcheck // a temporary directory
	}
	c := &comparison{dir: dir, control: map[string]measure.Estimate{}, theirControl: map[string]measure.Estimate{}}
	if c.xtop, err = measure.Build(binary, dir); err != nil {
		return err
	}
	card, err := exec.Command("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader").Output()
	if err != nil {
		return fmt.Errorf("the GPU comparison needs an NVIDIA GPU: nvidia-smi: %w", err)
	}
	fmt.Println(strings.TrimSpace(string(card)))
	defer c.endJobs()
	if err := c.startJobs(); err != nil {
		return err
	}
	var failures []error
	started := time.Now()
	for _, part := range []func() error{c.offAgainstOff, c.countsOnly, c.firstLook, c.byDefault, c.inFull, c.besideTheirs, c.sameLosses, c.afterDetach} {
		failures = append(failures, part())
		log.Printf("%.0f s", time.Since(started).Seconds())
	}
	return errors.Join(failures...)
}

func (c *comparison) path(name string) string { return filepath.Join(c.dir, name+".xtop") }
