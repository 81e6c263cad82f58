package symbols

import (
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

var demangled = map[string]string{
	"main":                       "main",
	"grow.constprop.0.isra.0":    "grow",
	"grow.part.0.cold":           "grow",
	"grow.llvm.1234567890":       "grow",
	"main._omp_fn.0":             "main._omp_fn.0",
	"main._omp_fn.0.cold":        "main._omp_fn.0",
	"nested.1":                   "nested.1",
	".cold":                      ".cold",
	"_Z":                         "_Z",
	"_Rubbish":                   "_Rubbish",
	"_ZN3foo3barEi.cold":         "foo::bar",
	"_ZNK3foo4nameB5cxx11Ev":     "foo::name",
	"_Z6kernelILi4EfEvPT0_":      "kernel<4, float>",
	"_ZZN3foo3barEiENKUlvE_clEv": "foo::bar()::{lambda()#1}::operator()",
	"_ZN4core3fmt5write17h0123456789abcdefE.llvm.77": "core::fmt::write",
	"_RNvNtCs1234_7mycrate3foo3bar":                  "mycrate::foo::bar",
}

func TestDemangle(t *testing.T) {
	for name, want := range demangled {
		if got := Demangle(name); got != want {
			t.Errorf("Demangle(%q) = %q, want %q", name, got, want)
		}
	}
}

// doubling returns a C++ name of 200 types, each of which holds the one before twice.
func doubling(tail string) string {
	name := "_Z1fI1a1pIS0_S0_E"
	for i := 2; i < 200; i++ {
		previous := "S" + strings.ToUpper(strconv.FormatInt(int64(i), 36)) + "_"
		name += "S1_I" + previous + previous + "E"
	}
	return name + tail
}

func TestPathologicalNamesAreBounded(t *testing.T) {
	for what, name := range map[string]string{
		"exponential":         doubling("Evv"),
		"exponential pack":    strings.Replace(doubling("EEvv"), "1fI", "1fIJ", 1),
		"exponential in pack": doubling("DpS5J_Evv"),
		"exponential local":   "_ZZ" + doubling("EvT_S5J_E1g")[2:],
		"deep":                "_Z1fI" + strings.Repeat("P", 16000) + "iEvv",
		"deep Rust":           "_R" + strings.Repeat("Nv", 4000) + "C1a" + strings.Repeat("1b", 4000),
		"long":                strings.Repeat("é", 1<<20),
	} {
		t.Log(what)
		if got := Demangle(name); got == "" || len(got) > maxName || !utf8.ValidString(got) {
			t.Errorf("%s name became %d bytes", what, len(got))
		}
	}
}

func FuzzDemangle(f *testing.F) {
	for name := range demangled {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if got := Demangle(name); len(got) > maxName || got == "" && name != "" {
			t.Errorf("Demangle(%q) = %q", name, got)
		}
	})
}
