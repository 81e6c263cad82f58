//go:build long && (amd64 || arm64)

package engine

import (
	"testing"

	"xtop/internal/testenv"
)

func TestLongCompiledConformanceOnArm64(t *testing.T) { checkCompiledConformance(t, "arm64") }

func TestLongCompiledLinksEveryWay(t *testing.T) {
	for _, arch := range []string{"amd64", "arm64"} {
		t.Run(arch, func(t *testing.T) {
			t.Parallel()
			w := furnished(t, arch)
			w.build("-shared -o libplugin.so rt.o types.o")
			for _, how := range []string{"rt.o types.o -pie", "rt.o types.o -no-pie", "rt.o types.o -static", "-L. -lplugin -Wl,-rpath,$ORIGIN"} {
				w.build("checks.o -pthread " + how)
				w.check()
			}
			w.build("-ffreestanding -nostdlib -static rt.o -x c " + testenv.Path(t, "testdata/compiled/bare.c.in"))
			bare := w.command(w.program()...)
			if err := bare.Run(); bare.ProcessState.ExitCode() != 42 {
				t.Errorf("without a C library: %v, want the status 42", err)
			}
			w.output(testenv.Tool(t, "g++"), "-Wall", "-Wextra", "-Werror", "-fsyntax-only", "-x", "c++", "rt.h", "types.h")
		})
	}
}
