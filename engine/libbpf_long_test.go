//go:build long

package engine_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"xtop/internal/testenv"
)

// The kernel accepts these objects, so the only good reason to refuse one is that it needs the kernel.
func TestLongLibbpfTools(t *testing.T) {
	t.Parallel()
	files, err := exec.Command(testenv.Tool(t, "dpkg-query"), "--listfiles", "libbpf-tools").Output()
	if err != nil {
		t.Skip("needs Debian's libbpf-tools")
	}
	needsKernel := regexp.MustCompile(`has no hook for the section|the helper \w+ is not supported|CO-RE relocation cannot be resolved`)
	var whole []string
	var objects, programs int
	reasons := map[string]int{}
	for path := range strings.FieldsSeq(string(files)) {
		if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || !strings.Contains(path, "bin/") {
			continue
		}
		refused, n := refusals(t, testenv.EmbeddedObject(t, path))
		objects, programs = objects+1, programs+n
		if len(refused) == 0 {
			whole = append(whole, filepath.Base(path))
		}
		for _, refusal := range refused {
			reason := needsKernel.FindString(refusal)
			if reasons[reason]++; reason == "" {
				t.Errorf("%s: %s", path, refusal)
			}
		}
	}
	t.Logf("%d of %d objects verify: %v", len(whole), objects, whole)
	t.Logf("of %d programs, these are refused: %v", programs, reasons)
	for _, name := range []string{"funclatency", "gethostlatency", "bashreadline", "javagc"} {
		if !slices.Contains(whole, name) {
			t.Errorf("%s does not verify", name)
		}
	}
}
