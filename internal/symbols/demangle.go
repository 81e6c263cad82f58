package symbols

import (
	"slices"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

const (
	maxMangled  = 16 << 10
	maxNameLog2 = 12
	maxName     = 1 << maxNameLog2
)

// cloneSuffixes start the endings that compilers give to parts and copies of a function.
var cloneSuffixes = []string{
	"cold", "isra", "constprop", "part", "llvm", "lto_priv", "localalias", "clone", "specialized", "__uniq", "__part", "warm",
}

// Demangle returns a C++ or Rust name as its source spells it, with template arguments but no parameter types.
// Parts and copies of a function, such as "f.cold" and "f.isra.0", get its name. Other names pass unchanged,
// and all are cut at 4096 bytes.
func Demangle(name string) string {
	name = trimCloneSuffix(name)
	if len(name) <= maxMangled {
		name = tryDemangle(name)
	}
	if len(name) >= maxName {
		return strings.ToValidUTF8(name[:maxName-len("…")], "") + "…"
	}
	return name
}

func tryDemangle(name string) (result string) {
	// The library passes on panics that it does not expect, and names come from the target.
	defer func() {
		if recover() != nil {
			result = name
		}
	}()
	text := demangle.Filter(name, demangle.NoParams, demangle.NoEnclosingParams, demangle.NoABITags, demangle.MaxLength(maxNameLog2))
	if text == "" {
		return name
	}
	return text
}

// trimCloneSuffix removes a trailing run of known suffixes and their numbers. Other dots belong to the name.
func trimCloneSuffix(name string) string {
	for rest := name; ; {
		dot := strings.LastIndexByte(rest, '.')
		if dot <= 0 {
			return name
		}
		word := rest[dot+1:]
		rest = rest[:dot]
		if slices.Contains(cloneSuffixes, word) {
			name = rest
		} else if strings.Trim(word, "0123456789") != "" {
			return name
		}
	}
}
