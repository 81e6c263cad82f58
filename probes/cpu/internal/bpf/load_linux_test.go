package bpf

import (
	"os"
	"testing"
	"time"

	"xtop/internal/testenv"
)

// The verifier's work delays the first sample, and a small change to a loop can multiply it.
func TestVerifiesWithLittleWork(t *testing.T) {
	testenv.Root(t)
	if _, err := os.Stat("/sys/kernel/btf/vmlinux"); err != nil {
		t.Skipf("needs an x86-64 kernel with BTF: %v", err)
	}
	loaded, err := load(time.Second, nil)
	if err != nil {
		t.Fatalf("%+v", err)
	}
	defer loaded.Close()
	info, err := loaded.Programs["on_timer"].Info()
	if err != nil {
		t.Fatal(err)
	}
	steps, _ := info.VerifiedInstructions()
	t.Logf("the verifier took %d steps", steps)
	if steps > 60_000 {
		t.Errorf("the verifier took %d steps", steps)
	}
}
