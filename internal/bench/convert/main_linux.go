package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"strings"

	"xtop/internal/bench/measure"
)

var (
	parts  = flag.String("parts", "trace,bomb,diff", "what to measure")
	binary = flag.String("xtop", "", "the binary to measure; by default it is built")
	keep   = flag.String("dir", "", "a folder that keeps the inputs and recordings for the next run")
	trials = flag.Int("trials", 10, "the pairs of runs that diff gets, both with and without a regression")
	rounds = flag.Int("rounds", 6500, "the length of each run, at over a millisecond a round")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	dir := *keep
	if dir == "" {
		if dir, err = os.MkdirTemp("", "xtop-bench-*"); err != nil {
			return err
		}
		defer os.RemoveAll(dir) //nolint:errcheck // temporary
	}
	xtop, err := measure.Build(*binary, dir)
	if err != nil {
		return err
	}
	for part := range strings.SplitSeq(*parts, ",") {
		do := map[string]func(measure.Xtop, string) error{"trace": openTraces, "bomb": refuseBombs, "diff": tryDiff}[part]
		if do == nil {
			return fmt.Errorf("there is no part named %q", part)
		}
		if err := do(xtop, dir); err != nil {
			return fmt.Errorf("%s: %w", part, err)
		}
	}
	return nil
}

// unlessKept makes a file that an earlier run has not left.
func unlessKept(path string, create func(path string) error) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if err := create(path + ".part"); err != nil {
		return err
	}
	return os.Rename(path+".part", path)
}
