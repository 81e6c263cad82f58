package ui

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"xtop/internal/testenv"
	"xtop/ui/internal/keys"
)

// TestManual keeps the tables of docs/screen.md equal to those that the screen uses; -update rewrites them.
func TestManual(t *testing.T) {
	var tables strings.Builder
	tables.WriteString("| Keys | Does | Action |\n|---|---|---|\n")
	for _, group := range keys.Default().Groups(^keys.Scope(0)) {
		for _, b := range group.Bindings {
			fmt.Fprintf(&tables, "| `%s` | %s | `%s` |\n", keys.Spell(strings.Join(b.Keys, "` `")), b.Help, b.Action)
		}
	}
	tables.WriteString("\n| Command | Does |\n|---|---|\n")
	for _, entry := range commandTopic().Entries {
		fmt.Fprintf(&tables, "| `%s` | %s |\n", strings.TrimSpace(entry[0]), entry[1])
	}

	const begin, end = "<!-- Written by: go test ./ui -run Manual -update -->\n", "<!-- End -->\n"
	path := testenv.Path(t, "docs/screen.md")
	manual, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	before, rest, _ := strings.Cut(string(manual), begin)
	_, after, _ := strings.Cut(rest, end)
	if want := before + begin + tables.String() + "\n" + end + after; *update {
		(&screen{TB: t}).write(path, want)
	} else if string(manual) != want {
		t.Error("the tables in docs/screen.md are stale. Run: go test ./ui -run Manual -update")
	}
}
