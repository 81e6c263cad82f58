package main

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"

	"xtop/internal/bench/measure"
)

// tryDiff records runs in turn without and with 5% more work in hash. Each is compared with the last one without.
func tryDiff(xtop measure.Xtop, dir string) error {
	program := filepath.Join(dir, "mix")
	if text, err := exec.Command("cc", "-O2", "-o", program, "testdata/diff/mix.c").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, text)
	}
	record := func(trial int, percent string) (string, error) {
		path := filepath.Join(dir, fmt.Sprintf("%d+%s.xtop", trial, percent))
		return path, unlessKept(path, func(path string) error {
			return xtop.Command("record", "-F", "9973", "--budget", "100", "-f", "-o", path, "--", program, strconv.Itoa(*rounds), percent).Run()
		})
	}
	before, err := record(0, "0")
	if err != nil {
		return err
	}
	silent, found := 0, 0
	for trial := 1; trial <= *trials; trial++ {
		for _, percent := range []string{"5", "0"} {
			after, err := record(trial, percent)
			if err != nil {
				return err
			}
			output, err := xtop.Command("diff", "--json", before, after).Output()
			if err != nil {
				return err
			}
			var diff struct {
				Rows []struct {
					Name   string
					Change float64
				}
				Common     float64 `json:"common_change"`
				Resolution float64
			}
			if err := json.Unmarshal(output, &diff); err != nil {
				return err
			}
			fmt.Printf("trial %d, +%s%%: %+v\n", trial, percent, diff)
			if percent == "0" {
				if before = after; len(diff.Rows) == 0 {
					silent++
				}
			} else if len(diff.Rows) == 1 && diff.Rows[0].Name == "hash" && diff.Rows[0].Change > 0 {
				found++
			}
		}
	}
	fmt.Printf("nothing reported in %d of %d pairs of equal runs; the regression and nothing else in %d of %[2]d\n", silent, *trials, found)
	return nil
}
