package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"xtop/engine"
)

// A comparison has the built target and programs.
type comparison struct {
	target     string
	peerTarget string // a copy, since a kernel uprobe goes into every process that runs its file
	object     []byte
	rounds     int
}

func main() {
	runtime.LockOSThread() // the targets die with the thread that started them
	c := new(comparison)
	flag.IntVar(&c.rounds, "rounds", 41, "how often each figure is taken")
	parts := flag.String("parts", "hits,func,attach", "which tables to print")
	xtop := flag.String("xtop", "", "the binary for func (default: build one)")
	flag.Parse()
	dir, err := os.MkdirTemp("", "xtop-bench")
	if err != nil {
		log.Fatal(err)
	}
	if err = errors.Join(c.run(*parts, *xtop, dir), os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
}

func (c *comparison) run(parts, xtop, dir string) error {
	tables := map[string]func() error{"hits": c.hitCosts, "func": func() error { return c.funcCosts(xtop, dir) }, "attach": c.attachTimes}
	if err := c.build(dir); err != nil {
		return err
	}
	for part := range strings.SplitSeq(parts, ",") {
		if tables[part] == nil {
			return fmt.Errorf("there is no part %q: choose from hits, func and attach", part)
		}
		if err := tables[part](); err != nil {
			return fmt.Errorf("%s: %w", part, err)
		}
		fmt.Println()
	}
	return nil
}

func (c *comparison) build(dir string) (err error) {
	c.target, c.peerTarget = filepath.Join(dir, "calls"), filepath.Join(dir, "copy")
	object := filepath.Join(dir, "calls.o")
	for _, words := range [][]string{
		{"gcc", "-O2", "-fcf-protection=none", "-pthread", "testdata/bench/calls.c", "-o", c.target},
		{"cp", c.target, c.peerTarget},
		{"clang-19", "--target=bpf", "-O2", "-g", "-c", "-I/usr/include/x86_64-linux-gnu", "testdata/bench/calls.bpf.c", "-o", object},
	} {
		if text, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", words[0], err, text)
		}
	}
	c.object, err = os.ReadFile(object)
	return err
}

// hook puts programs on the target's function: the first at its entry, and the second at its return.
func (c *comparison) hook(pid int, programs ...string) (_ *engine.Job, _ *engine.Instance, err error) {
	object, err := engine.LoadObject(c.object)
	if err != nil {
		return nil, nil, err
	}
	job, err := engine.Attach(pid)
	if err != nil {
		return nil, nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, job.Close())
		}
	}()
	instance, err := job.Arena().Instantiate(object, nil)
	if err != nil {
		return nil, nil, err
	}
	hooks := make([]engine.Hook, len(programs))
	for i, name := range programs {
		hooks[i].Site = engine.Site{Kind: []engine.SiteKind{engine.Entry, engine.Return}[i], Name: "probed"}
		if hooks[i].Program, err = instance.Program(name); err != nil {
			return nil, nil, err
		}
	}
	link, err := job.Hook(hooks...)
	if err != nil {
		return nil, nil, err
	}
	for _, place := range link.Places() {
		err = errors.Join(err, place.Err)
	}
	return job, instance, err
}
