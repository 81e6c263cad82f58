package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"xtop/internal/bench/measure"
)

var (
	only     = flag.String("only", "jobs,servers,cost", "the subjects, or their groups: jobs, servers, gpu, cost")
	duration = flag.Duration("d", time.Minute, "how long each profiler experiments on each subject")
	pairs    = flag.Int("pairs", 12, "the pairs of windows for each true gain")
	speedups = flag.String("speedups", "", "in place of 50,25,75 for jobs, 50 for servers and 50,30 on the GPU")
	backend  = flag.String("backend", "portable", "xtop's back end")
	withCoz  = flag.Bool("coz", true, "also run Coz where it can")
	binary   = flag.String("xtop", "", "the binary to measure (default: build it)")
	keep     = flag.String("keep", "", "a folder for the recordings and results, where those of earlier runs are used again")
)

// A result is one subject's.
type result struct {
	Name, Group string
	Cells       []cell
	First       string   // the region that xtop ranks first
	EarlyRight  bool     // the order after 10 s contradicts no clear difference
	Warnings    []string // xtop's
}

// A cell is a region and a speed-up.
type cell struct {
	row
	Truth measure.Estimate
	Coz   *float64 // its error
}

type row struct {
	Name        string
	Speedup     float64
	Gain        *float64
	Low         float64 `json:"gain_low"`
	High        float64 `json:"gain_high"`
	Experiments int
	Verdict     string
}

type view struct {
	Rows     []row
	Warnings []string
}

func (v view) find(region string, speedup int) row {
	for _, r := range v.Rows {
		if r.Name == region && int(100*r.Speedup+0.5) == speedup {
			return r
		}
	}
	return row{Name: region, Speedup: float64(speedup) / 100}
}

func main() {
	flag.Parse()
	log.SetFlags(0)
	work, err := os.MkdirTemp("", "xtop-bench")
	if err == nil {
		err = errors.Join(run(work), os.RemoveAll(work))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(work string) error {
	xtop, err := measure.Build(*binary, work)
	if err != nil {
		return err
	}
	if *keep == "" {
		*keep = work
	}
	wanted := strings.Split(*only, ",")
	for _, s := range subjects {
		if slices.Contains(wanted, s.name) || slices.Contains(wanted, s.group) {
			err = errors.Join(err, s.compare(xtop, work))
		}
	}
	if slices.Contains(wanted, "cost") {
		err = errors.Join(err, costs(xtop, work))
	}
	summarise(*keep)
	return err
}

func kept(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}

func (s subject) speedups() (list []int) {
	text := "50"
	switch {
	case *speedups != "":
		text = *speedups
	case s.group == jobs:
		text = "50,25,75"
	case s.group == gpu:
		text = "50,30"
	}
	for word := range strings.SplitSeq(text, ",") {
		n, _ := strconv.Atoi(word) // xtop refuses what is no number
		list = append(list, n)
	}
	return list
}

func (s subject) arguments(file string, pid int) []string {
	arguments := []string{"causal", "--progress", s.progress, "--backend", *backend, "-o", file, "--force"}
	for _, region := range s.regions {
		if !s.automatic {
			arguments = append(arguments, "--region", region)
		}
	}
	return append(arguments, strconv.Itoa(pid))
}

func (s subject) compare(xtop measure.Xtop, work string) error {
	r, err := s.start(work)
	if err != nil {
		return err
	}
	file := filepath.Join(*keep, s.name+".xtop")
	cmd := xtop.Command(append(s.arguments(file, r.Process.Pid), "-d", duration.String(),
		"--speedup", strings.ReplaceAll(strings.Trim(fmt.Sprint(s.speedups()), "[]"), " ", ","))...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	fmt.Printf("== %s\n", s.name)
	var whole, early view
	if !kept(file) {
		err = cmd.Run()
	}
	if err := errors.Join(err, xtop.Report(&whole, file, "causal"), xtop.Report(&early, file, "causal", "--to", min(*duration, 10*time.Second).String())); err != nil {
		r.stop()
		return fmt.Errorf("%s: %w", s.name, err)
	}
	out := result{Name: s.name, Group: s.group, Cells: s.truths(r, whole), First: whole.Rows[0].Name, Warnings: whole.Warnings}
	r.stop()
	out.EarlyRight = orderIsRight(out.Cells, early, s.speedups()[0])
	if s.coz && *withCoz {
		err = s.runCoz(work, out.Cells)
	}
	out.print()
	text, _ := json.Marshal(out) // plain data
	return errors.Join(err, os.WriteFile(filepath.Join(*keep, s.name+".json"), text, 0o600))
}

func (s subject) truths(r *running, predicted view) (cells []cell) {
	window := 50 * time.Millisecond
	if s.group == gpu {
		window *= 2
	}
	for _, region := range s.regions {
		for _, speedup := range s.speedups() {
			name := region
			if region == largestKernel {
				name = matrixProduct(predicted)
			}
			cells = append(cells, cell{row: predicted.find(name, speedup), Truth: r.truth(region, speedup, *pairs, window)})
		}
	}
	return cells
}

func matrixProduct(v view) string {
	for _, r := range v.Rows {
		if strings.HasPrefix(r.Name, "gpu:") && (strings.Contains(r.Name, "nvjet") || strings.Contains(r.Name, "gemm")) {
			return r.Name
		}
	}
	return largestKernel
}

func orderIsRight(cells []cell, early view, speedup int) bool {
	const notable = 0.05
	for _, a := range cells {
		for _, b := range cells {
			if int(100*a.Speedup+0.5) != speedup || a.Speedup != b.Speedup || a.Truth.Value-b.Truth.Value < notable {
				continue
			}
			if x, y := early.find(a.Name, speedup).Gain, early.find(b.Name, speedup).Gain; x == nil || y == nil || *x <= *y {
				return false
			}
		}
	}
	return true
}
