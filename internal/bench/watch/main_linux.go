package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"xtop/internal/bench/measure"
)

type bench struct {
	xtop           measure.Xtop
	dir            string
	variables, hot string
	recordings     int
}

func main() {
	binary := flag.String("xtop", "", "the binary to measure; built from the checkout if empty")
	parts := flag.String("parts", "shares,hit,poll,heat,huge", "the parts to run")
	flag.Parse()
	if err := run(*binary, strings.Split(*parts, ",")); err != nil {
		log.Fatal(err)
	}
}

func run(binary string, parts []string) (err error) {
	b := &bench{}
	if _, err := exec.LookPath("gcc"); err != nil {
		fmt.Println("skipped: the targets need gcc")
		return nil
	}
	if b.dir, err = os.MkdirTemp("", "xtop-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir) //nolint:errcheck // a temporary directory
	if b.xtop, err = measure.Build(binary, b.dir); err != nil {
		return err
	}
	b.variables, b.hot = filepath.Join(b.dir, "variables"), filepath.Join(b.dir, "hot")
	for source, out := range map[string]string{"testdata/watch/variables.c": b.variables, "testdata/heat/hot.c": b.hot} {
		if text, err := exec.Command("gcc", "-O2", "-g", "-pthread", source, "-o", out).CombinedOutput(); err != nil {
			return fmt.Errorf("build a target: %w: %s", err, text)
		}
	}
	for _, part := range parts {
		run := map[string]func() error{
			"shares": b.shares, "hit": b.hit, "poll": b.poll,
			"heat": func() error { return b.hotSet("small") }, "huge": func() error { return b.hotSet("huge") },
		}[part]
		if run == nil {
			return fmt.Errorf("no part is called %q", part)
		}
		if err := run(); err != nil {
			return fmt.Errorf("%s: %w", part, err)
		}
	}
	return nil
}

// record starts xtop, and waits for a probe to be at work.
func (b *bench) record(p *measure.Program, probe string, flags ...string) (*measure.Recorder, error) {
	b.recordings++
	r, err := b.xtop.Record(filepath.Join(b.dir, fmt.Sprint(b.recordings, ".xtop")), p.PID, flags...)
	if err != nil {
		return nil, err
	}
	if err := r.AwaitProbe(probe); err != nil {
		_, _ = r.Stop() // the first failure says more
		return nil, err
	}
	return r, nil
}

// number asks a program a question whose answer starts with one.
func number(p *measure.Program, question string) (n float64, err error) {
	answer, err := p.Ask(question)
	if err == nil {
		_, err = fmt.Sscan(answer, &n)
	}
	return n, err
}

// interleave times a piece of work with xtop running and stopped in turns, and twice with it stopped for a control.
func interleave(r *measure.Recorder, rounds int, work func() (float64, error)) (added, control measure.Estimate, err error) {
	var times [3][]float64
	for i := range 3 * rounds {
		arm, signal := (i+i/3)%3, syscall.SIGSTOP // each arm follows each other one as often
		if arm == 0 {
			signal = syscall.SIGCONT
		}
		_ = r.Process.Signal(signal)
		time.Sleep(2 * time.Millisecond)
		took, err := work()
		if err != nil {
			return added, control, err
		}
		times[arm] = append(times[arm], took)
	}
	return measure.Added(times[0], times[1]), measure.Added(times[2], times[1]), r.Process.Signal(syscall.SIGCONT)
}
