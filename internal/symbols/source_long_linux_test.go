//go:build long

package symbols

import (
	"strings"
	"testing"

	"xtop/internal/testenv"
)

func TestLongSourceAgreesWithLLVM(t *testing.T) {
	for _, build := range []string{
		"gcc calls.c -O2 -gdwarf-5 -ffunction-sections -Wl,--gc-sections",
		"gcc calls.c -O2 -gdwarf-4 -ffunction-sections -Wl,--gc-sections",
		"gcc calls.c -O2 -gdwarf-2 -no-pie",
		"gcc calls.c -O2 -g -gdwarf64",
		"clang-19 calls.c -O2 -gdwarf-5 -fuse-ld=lld -ffunction-sections -Wl,--gc-sections",
		"clang-19 calls.c -O2 -gdwarf-4 -fuse-ld=lld -shared -fPIC",
		"g++ templates.cc -O2 -g",
		"clang++-19 templates.cc -O2 -g -flto -fuse-ld=lld",
		"rustc generics.rs -O -g",
	} {
		t.Run(build, func(t *testing.T) {
			t.Parallel()
			words := strings.Fields(build)
			path := testenv.Compile(t, words[0], "symbols/"+words[1], words[2:]...)
			if strings.Contains(build, "gc-sections") {
				// LLVM may take the discarded function for real, so these builds have known answers instead.
				if calls := symbolizer(t, path).Source(functionsOf(t, path)["_start"].Value); calls != nil {
					t.Errorf("_start has the source %v of discarded code", calls)
				}
				expectInlinedCalls(t, symbolizer(t, path), path)
				return
			}
			agreeWithLLVM(t, symbolizer(t, path), path, addressesOf(t, path, 3000))
		})
	}
}

func TestLongEntriesSharedByDwz(t *testing.T) {
	t.Parallel()
	original := testenv.Compile(t, "g++", "symbols/templates.cc", "-O2", "-g")
	a, b, shared := original+".a", original+".b", original+".shared"
	run(t, "cp", original, a)
	run(t, "cp", original, b)
	run(t, "dwz", "-m", shared, a, b)
	if openELF(t, a).Section(".gnu_debugaltlink") == nil {
		t.Fatal("dwz shared nothing")
	}
	agreeWithLLVM(t, symbolizer(t, a), original, addressesOf(t, original, 500))
}
