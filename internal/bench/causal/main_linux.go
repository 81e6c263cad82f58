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
	only     = flag.String("only", "jobs,servers,cost", "the subjects, or their groups: jobs, servers, gpu, fake-gpu, cost")
	duration = flag.Duration("d", time.Minute, "how long each profiler experiments on each subject")
	truthFor = flag.Duration("truth", 24*time.Second, "how long each subject's true gains are measured")
	speedups = flag.String("speedups", "", "in place of 50,25,75 for jobs, 50 for servers and 50,30 on the GPU")
	backend  = flag.String("backend", "portable", "xtop's back end")
	sandbox  = flag.Bool("sandbox", false, "deny xtop perf events, and have it sample the jobs' regions")
	stubs    = flag.Bool("stubs", false, "make the jobs wait through stubs like FreeBSD's")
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
	endSubjectsOnSignal()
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
	if err := os.MkdirAll(*keep, 0o750); err != nil {
		return err
	}
	wanted := strings.Split(*only, ",")
	for _, s := range subjects {
		if (slices.Contains(wanted, s.name) || slices.Contains(wanted, s.group)) && installed(s.name, s.tools...) {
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
	case s.trains():
		text = "50,30"
	}
	for word := range strings.SplitSeq(text, ",") {
		n, _ := strconv.Atoi(word) // xtop refuses what is no number
		list = append(list, n)
	}
	return list
}

// spelling leaves a region that sleeps to the hooks, which alone see that.
func (s subject) spelling(region string) string {
	if *sandbox && s.group == jobs && region != "load" {
		return "self:" + region
	}
	return region
}

func (s subject) arguments(file string, pid int) []string {
	arguments := []string{"causal", "--progress", s.progress, "--backend", *backend, "-o", file, "--force"}
	for _, region := range s.regions {
		if !s.automatic {
			arguments = append(arguments, "--region", s.spelling(region))
		}
	}
	return append(arguments, strconv.Itoa(pid))
}

func (s subject) compare(xtop measure.Xtop, work string) error {
	fmt.Printf("== %s\n", s.name)
	out, err := readResult(*keep, s.name)
	if err != nil {
		if out, err = s.measure(xtop, work); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	if s.coz && *withCoz && !*sandbox && !*stubs && installed("Coz", "coz") {
		err = s.runCoz(work, out.Cells)
	}
	out.print()
	text, _ := json.Marshal(out) // plain data
	return errors.Join(err, os.WriteFile(filepath.Join(*keep, s.name+".json"), text, 0o600))
}

func readResult(folder, name string) (r result, _ error) {
	text, err := os.ReadFile(filepath.Join(folder, name+".json"))
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(text, &r)
	return r, err
}

func (s subject) measure(xtop measure.Xtop, work string) (out result, _ error) {
	r, err := s.start(work)
	if err != nil {
		return out, err
	}
	defer r.stop()
	file := filepath.Join(*keep, s.name+".xtop")
	cmd := xtop.Command(append(s.arguments(file, r.Process.Pid),
		"--speedup", strings.ReplaceAll(strings.Trim(fmt.Sprint(s.speedups()), "[]"), " ", ","))...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	truths, err := s.takeTurns(r, cmd)
	if err != nil {
		return out, err
	}

	var whole, early view
	if err := errors.Join(xtop.Report(&whole, file, "causal"), xtop.Report(&early, file, "causal", "--to", min(*duration, turn).String())); err != nil {
		return out, err
	}
	out = result{Name: s.name, Group: s.group, First: whole.Rows[0].Name, Warnings: whole.Warnings}
	for _, t := range truths {
		name := s.spelling(t.region)
		if name == largestKernel {
			name = matrixProduct(whole)
		}
		out.Cells = append(out.Cells, cell{row: whole.find(name, t.speedup), Truth: t.estimate()})
	}
	out.EarlyRight = orderIsRight(out.Cells, early, s.speedups()[0])
	return out, nil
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
