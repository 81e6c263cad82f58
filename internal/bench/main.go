// Command bench reruns every benchmark of docs/performance.md, by the commands that the page itself gives.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"time"
)

const page = "docs/performance.md"

// A benchmark is a line of an sh block, and the heading of its part of the page.
type benchmark struct{ section, command string }

func benchmarks(text string) (all []benchmark) {
	section, inBlock := "", false
	for line := range strings.Lines(text) {
		switch line = strings.TrimSpace(line); {
		case strings.HasPrefix(line, "```"):
			inBlock = line == "```sh"
		case inBlock && line != "" && section != "":
			all = append(all, benchmark{section, line})
		case strings.HasPrefix(line, "## "):
			section = line[len("## "):]
		}
	}
	return all
}

type machine struct{ root, gpu bool }

// run returns how each benchmark ended, and whether none failed. One that fails does not stop the next.
func (m machine) run(all []benchmark, out io.Writer) (outcomes []string, ok bool) {
	ok = true
	for _, b := range all {
		command, needsRoot := strings.CutPrefix(b.command, "sudo ")
		outcome := "ran"
		switch {
		case strings.Contains(command, "needs a GPU") && !m.gpu:
			outcome = "skipped: no NVIDIA GPU"
		case needsRoot && !m.root:
			outcome = "skipped: not root"
		default:
			fmt.Fprintf(out, "\n## %s\n$ %s\n", b.section, command)
			cmd, start := exec.Command("sh", "-c", command), time.Now()
			cmd.Stdout, cmd.Stderr = out, out
			if err := cmd.Run(); err != nil {
				outcome, ok = "FAILED: "+err.Error(), false
			}
			outcome += fmt.Sprintf(" (%s)", time.Since(start).Round(time.Second))
		}
		command, _, _ = strings.Cut(command, " #")
		outcomes = append(outcomes, fmt.Sprintf("%-26s %s", outcome, strings.TrimSpace(command)))
	}
	return outcomes, ok
}

func rerun(pattern string, list bool) error {
	wanted, err := regexp.Compile("(?i)" + pattern)
	if err != nil {
		return fmt.Errorf("-run: %w", err)
	}
	text, err := os.ReadFile(page)
	if err != nil {
		return fmt.Errorf("run this from the root of the checkout: %w", err)
	}
	var chosen []benchmark
	for _, b := range benchmarks(string(text)) {
		if wanted.MatchString(b.section) || wanted.MatchString(b.command) {
			chosen = append(chosen, b)
		}
	}
	if len(chosen) == 0 {
		return errors.New("no heading or command matches -run; -list shows them")
	}
	if list {
		for _, b := range chosen {
			fmt.Printf("%s: %s\n", b.section, b.command)
		}
		return nil
	}
	_, noDriver := os.Stat("/dev/nvidiactl")
	outcomes, ok := machine{root: os.Geteuid() == 0, gpu: noDriver == nil}.run(chosen, os.Stdout)
	fmt.Printf("\n%s\n", strings.Join(outcomes, "\n"))
	if !ok {
		return errors.New("some failed; their output is above")
	}
	return nil
}

func main() {
	pattern := flag.String("run", "", "only the benchmarks whose heading or command matches this `regexp`")
	list := flag.Bool("list", false, "print the commands, and run none")
	flag.Parse()
	if err := rerun(*pattern, *list); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}
