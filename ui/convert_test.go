package ui

import (
	"os"
	"strings"
	"testing"

	"xtop/recorder/convert"
	"xtop/recorder/query"
)

func openFolded(t *testing.T, name, text string) *query.Session {
	t.Helper()
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	s, err := convert.Open(convert.OpenOptions{}, name)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestDiffOfTwoFilesWithoutTimes(t *testing.T) {
	t.Chdir(t.TempDir())
	before := openFolded(t, "old", "main;parse 2000\nmain;draw 4000\nmain;save 4000\n")
	after := openFolded(t, "new", "main;parse 3000\nmain;draw 4040\nmain;save 2960\n")
	s := show(t, 160, 40, Config{Session: after, Baseline: &Baseline{Session: before, Name: "old"}})
	s.want("imported  folded", "diff against old", "parse +10.0%", "save -10.4%", "no times, 10,000 samples")
	s.want("not draw +", "not 00:00")
	s.press("]").want("does not say when")
	s.press("B").want("not diff against")
	s.press("B", "2").want("+10.0", "~0")
}

func TestExportWritesWhatIsInView(t *testing.T) {
	session := newTraining(t, 1).train(20).replay()
	t.Chdir(t.TempDir())
	s := show(t, 160, 40, Config{Session: session})
	s.press(":range 2 5", "enter").press(":pid 48213", "enter").press("E").want("speedscope perfetto")
	s.press("esc", "ctrl+s").want("speedscope perfetto")
	s.press("esc").press(":export folded my file", "enter").want("Exported my file.")
	o := session.Overview()
	var want strings.Builder
	folded, _ := convert.FormatNamed("folded")
	_, err := folded.Export(&want, session, convert.Selection{Filter: query.Filter{From: o.Start + 2e9, To: o.Start + 5e9, PIDs: []int{48213}}, Weight: query.CPU})
	if got, _ := os.ReadFile("my file"); err != nil || string(got) != want.String() || len(got) == 0 {
		t.Errorf("got\n%swant\n%s%v", got, &want, err)
	}
	s.press(":export svg my file", "enter").want("file exists")
	s.press(":export png", "enter").want("no format named")
}
