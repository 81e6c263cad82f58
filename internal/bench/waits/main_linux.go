package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"xtop/internal/bench/measure"
)

type comparison struct {
	xtop   measure.Xtop
	dir    string
	python string
	rounds int
	work   int      // between the turns of the switching program, once it is tuned
	flags  []string // for xtop, where the cost of the default probes is measured
}

var parts = map[string]func(*comparison) error{
	"peers":    (*comparison).peers,
	"own":      (*comparison).ownCost,
	"switch":   (*comparison).switchCost,
	"memory":   (*comparison).allocationCost,
	"redis":    func(c *comparison) error { return c.loss("Redis under redis-benchmark", c.redis) },
	"switches": func(c *comparison) error { return c.loss("Two threads that take turns", c.switcher) },
	"python":   func(c *comparison) error { return c.loss("Python beside 200 idle threads", c.idlePython) },
}

func main() {
	c := &comparison{}
	binary := flag.String("xtop", "", "the binary to measure; built from the checkout if empty")
	only := flag.String("parts", "peers,own,switch,memory,redis,switches,python", "the parts to run")
	flags := flag.String("flags", "", "more flags for xtop in the last three parts, such as --probes=offcpu")
	flag.StringVar(&c.python, "python", "/usr/bin/python3", "the interpreter")
	flag.IntVar(&c.rounds, "rounds", 70, "the rounds of one window with xtop and two without")
	flag.Parse()
	c.flags = strings.Fields(*flags)
	if c.rounds < 3 {
		log.Fatal("-rounds must be 3 or more")
	}
	if err := c.run(*binary, strings.Split(*only, ",")); err != nil {
		log.Fatal(err)
	}
}

func (c *comparison) run(binary string, chosen []string) (err error) {
	if c.dir, err = os.MkdirTemp("", "xtop-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(c.dir) //nolint:errcheck // a temporary directory
	if c.xtop, err = measure.Build(binary, c.dir); err != nil {
		return err
	}
	for _, name := range chosen {
		part := parts[name]
		if part == nil {
			return fmt.Errorf("no part is called %q", name)
		}
		if err := part(c); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// compile builds a program of testdata/waits.
func (c *comparison) compile(name string) (string, error) {
	path := filepath.Join(c.dir, name)
	if text, err := exec.Command("gcc", "-O2", "-pthread", "testdata/waits/"+name+".c", "-o", path).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s from the root of the checkout: %w: %s", name, err, text)
	}
	return path, nil
}

// record starts xtop on pid, and waits until it records.
func (c *comparison) record(pid int, flags ...string) (*measure.Recorder, error) {
	file := filepath.Join(c.dir, "run.xtop")
	_ = os.Remove(file) // the last run's statuses must not pass for this one's
	r, err := c.xtop.Record(file, pid, flags...)
	if err != nil {
		return nil, err
	}
	probe := "sched"
	if slices.Contains(flags, "--probes=memory") {
		probe = "memory"
	}
	if err := r.AwaitProbe(probe); err != nil {
		_, _ = r.Stop()
		return nil, err
	}
	return r, nil
}
