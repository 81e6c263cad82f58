package stacks

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"xtop/internal/testenv"
)

// su and sudo make root the real user of a process whose frames an ordinary user has chosen.
func TestSourceIsNotReadWithRightsThatCameLater(t *testing.T) {
	t.Parallel()
	testenv.Root(t)
	secret := filepath.Join(t.TempDir(), "secret")
	check(t, os.WriteFile(secret, []byte("root's own\n"), 0o600))
	script := fmt.Sprintf(`import os
os.setresuid(%[1]d, %[1]d, 0); print("ready", flush=True); input()
os.setresuid(0, 0, 0); print("root", flush=True); input()`, testenv.Nobody)
	s, send := startWithInput(t, newResolver(t), testenv.Pythons(t)[0], "-S", "-c", script)
	s.look()
	send("")
	s.program.Line(t)
	if text := s.ReadSource(secret); text.Lines != nil || text.Note == "" {
		t.Errorf("the source is %+v", text)
	}
}
