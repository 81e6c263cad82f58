package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"xtop/internal/testenv"
)

func TestThePageGivesEveryBenchmark(t *testing.T) {
	text, err := os.ReadFile(testenv.Path(t, page))
	if err != nil {
		t.Fatal(err)
	}
	var sections, packages []string
	for _, b := range benchmarks(string(text)) {
		sections = append(sections, b.section)
		for _, name := range regexp.MustCompile(` \./(\S+)`).FindAllStringSubmatch(b.command, -1) {
			packages = append(packages, name[1])
			if _, err := os.Stat(testenv.Path(t, name[1])); err != nil {
				t.Errorf("%s: %v", b.command, err)
			}
		}
	}
	for _, heading := range regexp.MustCompile(`(?m)^## (.*)`).FindAllStringSubmatch(string(text), -1) {
		if !slices.Contains(sections, heading[1]) {
			t.Errorf("%q has figures and no command", heading[1])
		}
	}
	sources, _ := filepath.Glob("*/*.go")
	for _, source := range sources {
		if dir := "internal/bench/" + filepath.Dir(source); dir != "internal/bench/measure" && !slices.Contains(packages, dir) {
			t.Fatalf("no command runs %s", dir)
		}
	}
}

func TestAFailureIsReportedAndTheRestRun(t *testing.T) {
	testenv.Tool(t, "sh")
	all := benchmarks("```sh\necho preface\n```\n## A\n```sh\nexit 3\nsudo echo rooted\necho card # needs a GPU\necho $((6*7))\n```\n```text\necho prose\n```\n")
	var out strings.Builder
	outcomes, ok := machine{}.run(all, &out)
	want := []string{"FAILED: exit status 3", "skipped: not root", "skipped: no NVIDIA GPU", "ran"}
	if ok || !slices.EqualFunc(outcomes, want, strings.HasPrefix) || !strings.HasSuffix(out.String(), "\n42\n") {
		t.Errorf("ok %v, outcomes %q, output %q", ok, outcomes, &out)
	}
}
