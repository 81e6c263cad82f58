package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"xtop/internal/bench/measure"
)

const defaultHz, fastHz = 99, 999

type comparison struct {
	xtop   measure.Xtop
	python string
	dir    string  // programs, which the targets' owner can read
	out    string  // recordings, which it can write
	scale  float64 // a factor on durations and counts
	files  int
}

type part struct {
	name string
	run  func(*comparison) error
}

var parts = []part{
	{"stacks", (*comparison).toyStacks},
	{"redis", (*comparison).redisMinute},
	{"first", (*comparison).firstLook},
	{"views", (*comparison).views},
	{"loss", (*comparison).targetLoss},
	{"sandbox", (*comparison).sandbox},
	{"cost", (*comparison).ownCost},
	{"memory", (*comparison).longSession},
}

func main() {
	var names []string
	for _, p := range parts {
		names = append(names, p.name)
	}
	c := &comparison{}
	binary := flag.String("xtop", "", "the binary to measure; built from the checkout if empty")
	only := flag.String("parts", strings.Join(names, ","), "the parts to run")
	keep := flag.Bool("keep", false, "keep the programs and the recordings")
	flag.StringVar(&c.python, "python", "/usr/bin/python3", "the interpreter, which any user must be able to run")
	flag.Float64Var(&c.scale, "scale", 1, "a factor on durations and counts; below 1 the figures are rough")
	flag.Parse()
	var chosen []part
	for name := range strings.SplitSeq(*only, ",") {
		i := slices.Index(names, name)
		if i < 0 {
			log.Fatalf("no part is called %q; there are %s", name, strings.Join(names, ", "))
		}
		chosen = append(chosen, parts[i])
	}
	if !(c.scale > 0) {
		log.Fatal("-scale must be above 0")
	}
	if err := c.run(*binary, chosen, *keep); err != nil {
		log.Fatal(err)
	}
}

func (c *comparison) run(binary string, chosen []part, keep bool) (err error) {
	if _, err := os.Stat("testdata/split"); err != nil {
		return fmt.Errorf("run the comparison from the root of the checkout: %w", err)
	}
	if c.dir, err = os.MkdirTemp("", "xtop-bench"); err != nil {
		return err
	}
	if keep {
		log.Printf("files are kept in %s", c.dir)
	} else {
		defer os.RemoveAll(c.dir) //nolint:errcheck // a temporary directory
	}
	c.out = filepath.Join(c.dir, "recordings")
	if err := errors.Join(os.Chmod(c.dir, 0o755), os.Mkdir(c.out, 0o700), giveToOwner(c.out)); err != nil {
		return err
	}
	c.describeMachine()
	if c.xtop, err = measure.Build(binary, c.dir); err != nil {
		return err
	}
	if binary != "" {
		path, err := c.copyIn(string(c.xtop))
		if c.xtop = measure.Xtop(path); err != nil {
			return err
		}
	}
	var failures []error
	started := time.Now()
	for _, p := range chosen {
		if err := p.run(c); errors.Is(err, errAbsent) {
			fmt.Printf("\nThe part %q was not run: %v.\n", p.name, err)
		} else if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", p.name, err))
		}
		log.Printf("%s: %.0f s", p.name, time.Since(started).Seconds())
	}
	return errors.Join(failures...)
}

func (c *comparison) describeMachine() {
	field := func(file, pattern string) string {
		text, _ := os.ReadFile(file)
		if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
			return string(match[1])
		}
		return "unknown"
	}
	cores, _ := exec.Command("nproc").Output()
	fmt.Printf("%s, %s cores, Linux %s, perf_event_paranoid %s, load average %s at the start.\n",
		field("/proc/cpuinfo", `model name\s*: (.*)`), strings.TrimSpace(string(cores)), field("/proc/sys/kernel/osrelease", `(.+)`),
		field("/proc/sys/kernel/perf_event_paranoid", `(.+)`), field("/proc/loadavg", `(\S+)`))
	var versions []string
	for _, tool := range []string{"perf", "py-spy", c.python, "redis-server"} {
		text, err := exec.Command(tool, "--version").Output()
		if err != nil {
			text = []byte(tool + " is absent")
		}
		version, _, _ := strings.Cut(strings.TrimSpace(string(text)), " sha=")
		versions = append(versions, version)
	}
	fmt.Println(strings.Join(versions, "; ") + ".")
}

func (c *comparison) scaled(d time.Duration) time.Duration {
	return time.Duration(c.scale * float64(d))
}

// table starts a Markdown table.
func table(caption string, columns ...string) {
	fmt.Printf("\n%s\n\n| %s |\n%s|\n", caption, strings.Join(columns, " | "), strings.Repeat("|---", len(columns)))
}

func percent(part, whole int) string { return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(whole)) }

func megabytes(bytes int64) string { return fmt.Sprintf("%.0f MB", float64(bytes)/1e6) }
