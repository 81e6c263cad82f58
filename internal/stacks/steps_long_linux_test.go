//go:build long

package stacks

import (
	"testing"

	"xtop/internal/testenv"
)

func TestLongEveryInstructionOfGo(t *testing.T) {
	t.Parallel()
	path := testenv.CompileGo(t, "stacks/runtime.go")
	s := startStepping(t, path, "tour")
	s.runTo("main.signalSelf")
	s.holdOtherThreads() // or the runtime would keep asking so slow a goroutine to yield
	s.check(40000, `^(runtime.goexit;runtime.main;main.main;main.tour|gogo$)`, "main.finish")
}
