package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"xtop/internal/bench/measure"
	"xtop/internal/testenv"
)

type bench struct {
	xtop   measure.Xtop
	dir    string
	meter  string
	rounds int
}

func main() {
	binary := flag.String("xtop", "", "the binary to measure; built from the checkout if empty")
	parts := flag.String("parts", "events,storm", "the parts to run")
	rounds := flag.Int("rounds", 6, "how often each figure is measured")
	flag.Parse()
	if err := run(*binary, strings.Split(*parts, ","), max(*rounds, 2)); err != nil {
		log.Fatal(err)
	}
}

func run(binary string, parts []string, rounds int) (err error) {
	b := &bench{rounds: rounds}
	if b.dir, err = os.MkdirTemp("", "xtop-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir) //nolint:errcheck // a temporary directory
	if err := os.Chmod(b.dir, 0o777); err != nil {
		return err
	}
	if b.xtop, err = measure.Build(binary, b.dir); err != nil {
		return err
	}
	b.meter = filepath.Join(b.dir, "meter")
	if text, err := exec.Command("gcc", "-O2", "testdata/kernel/meter.c", "-o", b.meter).CombinedOutput(); err != nil {
		return fmt.Errorf("build the target: %w: %s", err, text)
	}
	for _, part := range parts {
		run := map[string]func() error{"events": b.events, "storm": b.storm}[part]
		if run == nil {
			return fmt.Errorf("no part is called %q", part)
		}
		if err := run(); err != nil {
			return err
		}
	}
	return nil
}

// cost returns the CPU time of one event, as the least of several runs, since neighbours only add to it.
func cost(p *measure.Program, event string) (least float64, err error) {
	for i := range 5 {
		answer, err := p.Ask(event + " 10000")
		ns, malformed := strconv.ParseFloat(answer, 64)
		if err := errors.Join(err, malformed); err != nil {
			return 0, err
		}
		if i == 0 || ns < least {
			least = ns
		}
	}
	return least, nil
}

// A watcher starts to observe a process, and returns what ends that.
type watcher func(pid int) (stop func() error, err error)

// record watches with one probe. owner runs xtop without privileges.
func (b *bench) record(probe, budget string, owner bool) watcher {
	return func(pid int) (func() error, error) {
		_ = os.Remove(b.file()) // there may be none
		r := &measure.Recorder{File: b.file(), Cmd: b.xtop.Command("record", "-o", b.file(), "--probes", probe, "--budget", budget, strconv.Itoa(pid))}
		if owner {
			testenv.AsNobody(r.Cmd)
		}
		if err := r.Start(); err != nil {
			return nil, err
		}
		return func() error { _, err := r.Stop(); return err }, r.AwaitProbe(probe)
	}
}

func (b *bench) file() string { return filepath.Join(b.dir, "run.xtop") }

// syscount is libbpf-tools' counter of system calls, with their total time.
func syscount(pid int) (func() error, error) {
	cmd := exec.Command("unshare", "--mount", "sh", "-c",
		`mount -t tracefs tracefs /sys/kernel/tracing && exec stdbuf -oL syscount -L -p "$0"`, strconv.Itoa(pid))
	p, err := measure.Start(cmd)
	if err != nil {
		return nil, err
	}
	time.Sleep(50 * time.Millisecond)
	return func() error { p.Kill(); return nil }, nil
}

func (b *bench) events() error {
	fmt.Print("\nNanoseconds added to each event, with the budget lifted.\n\n| Watcher | Event | Alone | Added |\n|---|---|---|---|\n")
	for _, c := range []struct {
		name   string
		watch  watcher
		events []string
	}{
		{"xtop, in the kernel", b.record("syscalls", "100", false), []string{"getppid", "read"}},
		{"xtop, on another process", func(int) (func() error, error) { return b.onStranger() }, []string{"getppid"}},
		{"xtop, hooked", b.record("syscalls", "100", true), []string{"getppid", "read"}},
		{"syscount -L", syscount, []string{"getppid", "read"}},
		{"xtop", b.record("faults", "100", false), []string{"fault"}},
	} {
		alone, added := map[string][]float64{}, map[string][]float64{}
		for range b.rounds {
			if err := b.compare(c.watch, c.events, alone, added); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
		for _, event := range c.events {
			more := measure.Mean(added[event])
			fmt.Printf("| %s | %s | %.0f | %.0f ±%.0f |\n", c.name, event, measure.Median(alone[event]), more.Value, more.Margin)
		}
	}
	return nil
}

func (b *bench) onStranger() (func() error, error) {
	stranger, err := measure.Start(exec.Command(b.meter))
	if err != nil {
		return nil, err
	}
	stop, err := b.record("syscalls", "100", false)(stranger.PID)
	return func() error { defer stranger.Kill(); return stop() }, err
}

func (b *bench) compare(watch watcher, events []string, alone, added map[string][]float64) error {
	p, err := measure.Start(testenv.AsNobody(exec.Command(b.meter)))
	if err != nil {
		return err
	}
	defer p.Kill()
	for _, event := range events {
		ns, err := cost(p, event)
		if err != nil {
			return err
		}
		alone[event] = append(alone[event], ns)
	}
	stop, err := watch(p.PID)
	if err != nil {
		return err
	}
	for _, event := range events {
		ns, failed := cost(p, event)
		err, added[event] = errors.Join(err, failed), append(added[event], ns-alone[event][len(alone[event])-1])
	}
	return errors.Join(err, stop())
}

// storm compares estimates with the truth, for a target that does nothing but cause one event.
func (b *bench) storm() error {
	fmt.Print("\nA storm under a budget of 0.5%.\n\n| Event | Made | Estimate | Timed |\n|---|---|---|---|\n")
	for _, c := range []struct{ probe, event, row string }{{"syscalls", "read", "pread64"}, {"faults", "fault", "minor fault"}} {
		made, err := b.rage(c.probe, c.event)
		if err != nil {
			return err
		}
		var report struct {
			Rows []struct {
				Name         string
				Count, Timed float64
			}
		}
		if err := b.xtop.Report(&report, b.file(), c.probe); err != nil {
			return err
		}
		for _, row := range report.Rows {
			if row.Name == c.row {
				fmt.Printf("| %s | %.0f | %+.1f%% | %.2f%% |\n", c.event, made, 100*(row.Count/made-1), 100*row.Timed/made)
			}
		}
	}
	return nil
}

func (b *bench) rage(probe, event string) (made float64, err error) {
	p, err := measure.Start(exec.Command(b.meter))
	if err != nil {
		return 0, err
	}
	defer p.Kill()
	stop, err := b.record(probe, "0.5", false)(p.PID)
	if err != nil {
		return 0, err
	}
	for began := time.Now(); err == nil && time.Since(began) < time.Duration(b.rounds)*3*time.Second; made += 200_000 {
		_, err = p.Ask(event + " 200000")
	}
	return made, errors.Join(err, stop())
}
