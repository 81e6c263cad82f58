package main

import (
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A cozExperiment is a line of Coz's log, with the visits of the line after it.
type cozExperiment struct {
	region                    string
	speedup, duration, visits float64
}

// runCoz gives the cells Coz's errors. Coz draws its speed-ups in steps of 5%, so all its experiments within 10% of a
// cell's are pooled, each against the truth interpolated for it, and all its baselines are too.
func (s subject) runCoz(work string, cells []cell) error {
	log := filepath.Join(*keep, s.name+".coz")
	if !kept(log) {
		if err := s.logCoz(filepath.Join(work, "coz-jobs"), log); err != nil {
			return err
		}
	}
	experiments, err := readCoz(log)
	var baseline cozExperiment
	for _, e := range experiments {
		if e.speedup == 0 {
			baseline.duration, baseline.visits = baseline.duration+e.duration, baseline.visits+e.visits
		}
	}
	for i, c := range cells {
		var took, shouldHave float64
		for _, e := range experiments {
			if e.region == c.Name && math.Abs(e.speedup-c.Speedup) < 0.11 && e.speedup < 0.76 {
				took += e.duration
				shouldHave += e.visits * baseline.duration / baseline.visits * truePeriod(cells, e)
			}
		}
		if took > 0 && shouldHave > 0 {
			cells[i].Coz = new((1 + c.Truth.Value) * (shouldHave/took - 1))
		}
	}
	return err
}

// Coz writes each experiment as it ends. It is killed on time, since its own exit can take long.
func (s subject) logCoz(program, log string) error {
	// Coz aborts on DWARF 5, and finds no lines beside location views.
	if err := compile(program, sources+"/jobs.c", "-DCOZ", "-gdwarf-4", "-gno-variable-location-views", "-ldl"); err != nil {
		return err
	}
	r := running{Cmd: exec.Command("coz", "run", "-o", log, "---", program, s.name)}
	if err := r.launch(); err != nil {
		return err
	}
	time.Sleep(*duration)
	r.stop()
	return nil
}

// truePeriod interpolates the time for a unit of work, as a share of the baseline's.
func truePeriod(cells []cell, e cozExperiment) float64 {
	below, above := cell{}, cell{row: row{Speedup: math.Inf(1)}}
	for _, c := range cells {
		if c.Name == e.region && c.Speedup <= e.speedup && c.Speedup > below.Speedup {
			below = c
		} else if c.Name == e.region && c.Speedup > e.speedup && c.Speedup < above.Speedup {
			above = c
		}
	}
	part := (e.speedup - below.Speedup) / (above.Speedup - below.Speedup)
	return (1-part)/(1+below.Truth.Value) + part/(1+above.Truth.Value)
}

func readCoz(log string) (experiments []cozExperiment, _ error) {
	source, err := os.ReadFile(sources + "/jobs.c")
	if err != nil {
		return nil, err
	}
	lines := slices.Collect(strings.Lines(string(source)))
	text, err := os.ReadFile(log)
	for line := range strings.Lines(string(text)) {
		fields := map[string]string{}
		for field := range strings.FieldsSeq(line) {
			key, value, _ := strings.Cut(field, "=")
			fields[key] = value
		}
		number := func(key string) float64 {
			n, _ := strconv.ParseFloat(fields[key], 64)
			return n
		}
		if _, at, ok := strings.Cut(fields["selected"], "jobs.c:"); strings.HasPrefix(line, "experiment") {
			e := cozExperiment{speedup: number("speedup"), duration: number("duration")}
			if n, _ := strconv.Atoi(at); ok && n > 0 && n <= len(lines) {
				e.region, _, _ = strings.Cut(strings.TrimPrefix(lines[n-1], "REGION "), "(")
			}
			experiments = append(experiments, e)
		} else if strings.HasPrefix(line, "throughput-point") && len(experiments) > 0 {
			experiments[len(experiments)-1].visits = number("delta")
		}
	}
	return experiments, err
}
