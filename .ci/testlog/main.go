// Testlog reads the output of "go test -json", prints what "go test" would have, and fails if a test failed or was
// skipped for want of something that CI should have installed.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
)

// excused matches the reasons for which CI may skip a test: it has no GPU, one OS, and perhaps no public data.
var excused = regexp.MustCompile(`needs (a GPU|macOS|FreeBSD)|XTOP_TEST_DATA`)

type event struct{ Action, Package, Test, Output string }

type tally struct{ passed, failed, excused, skipped, brokenPackages int }

func main() {
	t, err := digest(os.Stdin, os.Stdout)
	if err != nil {
		fmt.Fprintln(os.Stderr, "testlog:", err)
		os.Exit(1)
	}
	fmt.Printf("%d tests passed, %d failed, %d skipped with an excuse, %d without\n", t.passed, t.failed, t.excused, t.skipped)
	if t.passed == 0 || t.failed+t.skipped+t.brokenPackages > 0 {
		fmt.Println("FAIL")
		os.Exit(1)
	}
}

func digest(in io.Reader, out io.Writer) (t tally, err error) {
	unfinished := map[string]map[string]string{} // the output so far, by package and test
	for events := json.NewDecoder(in); ; {
		var e event
		if err := events.Decode(&e); errors.Is(err, io.EOF) {
			return t, nil
		} else if err != nil {
			return t, err
		}
		if unfinished[e.Package] == nil {
			unfinished[e.Package] = map[string]string{}
		}
		tests := unfinished[e.Package]
		switch {
		case e.Test != "":
			t.take(e, tests, out)
		case e.Action == "fail": // a timeout or a crash leaves tests without a verdict
			t.brokenPackages++
			for _, output := range tests {
				fmt.Fprint(out, output)
			}
		case e.Output != "PASS\n":
			fmt.Fprint(out, e.Output)
		}
	}
}

// take handles an event of one test.
func (t *tally) take(e event, outputs map[string]string, out io.Writer) {
	switch e.Action {
	case "pass":
		t.passed++
	case "fail":
		t.failed++
		fmt.Fprint(out, outputs[e.Test])
	case "skip":
		if excused.MatchString(outputs[e.Test]) {
			t.excused++
		} else {
			t.skipped++
		}
		fmt.Fprint(out, outputs[e.Test])
	default:
		if !strings.HasPrefix(e.Output, "=== ") {
			outputs[e.Test] += e.Output
		}
		return
	}
	delete(outputs, e.Test)
}
