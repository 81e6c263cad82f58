package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"xtop/internal/bench/measure"
)

// A fault is a scene, the finding that it must raise, and the healthy scene that it is measured against.
type fault struct {
	scene, kind, twin string
	rival             string // played by another process meanwhile
}

var hostFaults = []fault{
	{"cpu-contention", "cpu-contention", "compute", "hog"},
	{"cpu-throttled", "cpu-throttled", "compute", ""},
	{"gil", "gil", "threads", ""},
	{"gc", "gc", "frozen", ""},
	{"page-faults", "page-faults", "reuse", ""},
	{"retransmits", "retransmits", "echo", ""},
}

var gpuFaults = []fault{
	{"data-loading", "data-loading", "train", ""},
	{"gpu-idle", "gpu-idle", "train", ""},
	{"sync-stall", "sync-stall", "train", ""},
	{"allocator-churn", "allocator-churn", "train", ""},
	{"pageable-copy", "pageable-copy", "train", ""},
	{"gpu-contention", "gpu-contention", "train", "train"},
	{"launch-bound", "launch-bound", "graph", ""},
	{"launch-queue", "launch-queue", "streams", ""},
	{"unified-faults", "page-faults", "resident", ""},
}

var rankFaults = []fault{
	{"straggler", "straggler", "ddp", ""},
	{"slow-loader", "data-loading", "ddp", ""},
	{"communication", "communication", "ddp", ""},
	{"slow-gpu", "straggler", "ddp", ""},
	{"collective-hang", "collective-hang", "ddp", ""},
}

// A trial is one recording of a scene. The tests read the same JSON.
type trial struct {
	File     string        `json:"file"`
	Scene    string        `json:"scene"`
	Kind     string        `json:"kind,omitempty"` // none for a twin
	Rounds   int           `json:"rounds"`
	Took     time.Duration `json:"took_ns"`
	Slowdown time.Duration `json:"slowdown_ns,omitempty"` // beyond what the twin needs for as many rounds

	rival string
	twin  *trial
}

const listName = "trials.json"

func main() {
	binary := flag.String("xtop", "", "the binary to measure; built from the checkout if empty")
	dir := flag.String("keep", "", "a directory for the recordings")
	only := flag.String("run", "", "play only the faults that match this regexp")
	runs := flag.Int("runs", 5, "how often each is played; with 0, the recordings in -keep are judged again")
	s := stage{}
	flag.BoolVar(&s.gpu, "gpu", false, "play the GPU's faults, not the host's")
	flag.BoolVar(&s.ranks, "ranks", false, "play the faults of two ranks: on the fake driver, or with -gpu under PyTorch")
	flag.StringVar(&s.python, "python", "python3", "the interpreter")
	flag.StringVar(&s.programs, "programs", "testdata/findings", "where the scenes are")
	flag.DurationVar(&s.length, "length", 3*time.Second, "of each run")
	flag.Parse()
	if err := run(&s, *binary, *dir, regexp.MustCompile(*only), *runs); err != nil {
		log.Fatal(err)
	}
}

func run(s *stage, binary, dir string, only *regexp.Regexp, runs int) (err error) {
	if dir == "" {
		if dir, err = os.MkdirTemp("", "xtop-bench"); err != nil {
			return err
		}
		defer os.RemoveAll(dir) //nolint:errcheck // a temporary directory
	}
	if s.xtop, err = measure.Build(binary, dir); err != nil {
		return err
	}
	s.dir = dir
	var trials []*trial
	if runs == 0 {
		text, err := os.ReadFile(filepath.Join(dir, listName))
		if err = errors.Join(err, json.Unmarshal(text, &trials)); err != nil {
			return err
		}
		return judge(s.xtop, dir, trials)
	}
	faults := hostFaults
	switch {
	case s.ranks && s.gpu: // a real one cannot be made slow
		faults = slices.DeleteFunc(rankFaults, func(f fault) bool { return f.scene == "slow-gpu" })
	case s.ranks:
		faults = rankFaults
	case s.gpu:
		faults = gpuFaults
	}
	trials = plan(slices.DeleteFunc(faults, func(f fault) bool { return !only.MatchString(f.scene) }), runs)
	failure := s.playAll(trials)
	trials = slices.DeleteFunc(trials, func(t *trial) bool { return t.Took == 0 })
	for _, t := range trials {
		if t.twin != nil && t.twin.Rounds > 0 {
			t.Slowdown = t.Took - t.twin.Took*time.Duration(t.Rounds)/time.Duration(t.twin.Rounds)
		}
	}
	text, err := json.MarshalIndent(trials, "", " ")
	return errors.Join(failure, err, os.WriteFile(filepath.Join(dir, listName), append(text, '\n'), 0o600), judge(s.xtop, dir, trials))
}

// plan puts each twin just before its faults, so that drift in the machine's speed cancels.
func plan(faults []fault, runs int) (trials []*trial) {
	for i := range runs {
		var twin *trial
		for _, f := range faults {
			if twin == nil || twin.Scene != f.twin {
				twin = &trial{File: fmt.Sprintf("%s-%d.xtop", f.twin, i+1), Scene: f.twin}
				trials = append(trials, twin)
			}
			trials = append(trials, &trial{File: fmt.Sprintf("%s-%d.xtop", f.scene, i+1), Scene: f.scene, Kind: f.kind, rival: f.rival, twin: twin})
		}
	}
	return trials
}

// judge prints, for each run of a fault, its cost over its slowdown, or what ranked first in its place.
func judge(xtop measure.Xtop, dir string, trials []*trial) error {
	var scenes []string
	lines, passed, played := map[string]string{}, map[string]int{}, map[string]int{}
	for _, t := range trials {
		var report struct {
			Rows []struct {
				Kind string
				Cost time.Duration `json:"cost_ns"`
			}
		}
		if err := xtop.Report(&report, filepath.Join(dir, t.File), "findings"); err != nil {
			return err
		}
		if played[t.Scene]++; played[t.Scene] == 1 {
			scenes = append(scenes, t.Scene)
		}
		verdict, ok := "none", t.Kind == ""
		if len(report.Rows) > 0 {
			first := report.Rows[0]
			verdict, ok = first.Kind, false
			if ratio := float64(first.Cost) / float64(t.Slowdown); first.Kind == t.Kind {
				verdict, ok = fmt.Sprintf("%.2f", ratio), ratio >= 0.8 && ratio <= 1.2
			}
		}
		if lines[t.Scene] += " " + verdict; ok {
			passed[t.Scene]++
		}
	}
	for _, scene := range scenes {
		fmt.Printf("%-16s %2d of %d %s\n", scene, passed[scene], played[scene], lines[scene])
	}
	return nil
}
