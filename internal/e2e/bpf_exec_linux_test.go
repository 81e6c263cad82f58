package e2e

import (
	"os/exec"
	"strings"
	"testing"
)

func TestBPFExec(t *testing.T) {
	const exit = " 95 00 00 00 00 00 00 00\n"
	s := newShell(t)
	for _, backend := range []string{"interp", "jit"} {
		command := func(input string, args ...string) *exec.Cmd {
			cmd := s.command(append([]string{"bpf", "exec", "--backend", backend}, args...)...)
			cmd.Stdin = strings.NewReader(input)
			return cmd
		}
		// r0 = *(u16 *)(r1 + 1); r0 += r2
		if got := s.expect(s.start(command("6910010000000000 0F20000000000000"+exit, "00 a0  be ")), 0).stdout.String(); got != "bea3\n" {
			t.Errorf("%s printed %q", backend, got)
		}
		for input, want := range map[string]string{
			"":                        "empty",
			"95 0x":                   `byte 1 has the character "x"`,
			"95 0":                    "only one digit",
			"95 00":                   "an instruction takes 8",
			"0500070000000000" + exit: "outside the program",
			"7910000000000000" + exit: "outside the stack and the memory",
		} {
			s.refuses(command(input), 1, want)
		}
		s.refuses(command("0500ffff00000000", "--timeout", "50ms"), 1, "endless loop")
	}
}
