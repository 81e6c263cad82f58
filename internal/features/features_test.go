package features

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the table of docs/platforms.md")

const heading = "| `doctor` | Gives | Linux, root | Linux, owner | Linux, sandbox | macOS | FreeBSD | Also needs |\n"

func table() string {
	text := heading + strings.Repeat("|---", 8) + "|\n"
	for _, f := range All {
		text += fmt.Sprintf("| `%s` | %s | %s | %s | %s | %s | %s | %s |\n", f.Check, f.Gives, f.Root, f.Owner, f.Sandbox, f.MacOS, f.FreeBSD, f.Needs)
	}
	return text
}

func TestDocsHaveTheTable(t *testing.T) {
	const path = "../../docs/platforms.md"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	old := regexp.MustCompile("(?m)^\\| `doctor` .*\n(\\|.*\n)*").Find(page)
	switch {
	case old != nil && *update:
		if err := os.WriteFile(path, bytes.Replace(page, old, []byte(table()), 1), 0o600); err != nil {
			t.Fatal(err)
		}
	case string(old) != table():
		t.Errorf("%s is stale; run: go test ./internal/features -update", path)
	}
}

func TestWhatIsMissingHasACause(t *testing.T) {
	for _, f := range All {
		if (f.MacOS == No || f.FreeBSD == No) != (f.Lacking != "") {
			t.Errorf("%s is %s on macOS and %s on FreeBSD, with the cause %q", f.Check, f.MacOS, f.FreeBSD, f.Lacking)
		}
	}
}
