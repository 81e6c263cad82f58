// Package label shortens function names to fit: first their arguments go, then their namespaces.
package label

import (
	"strings"

	"xtop/ui/internal/canvas"
)

// Fit returns the longest form of name that takes at most width cells.
func Fit(name string, width int) string {
	if canvas.Fits(name, width) {
		return name
	}
	// Functions without a name differ only in their address.
	if at := strings.LastIndex(name, "+0x"); at > 0 && canvas.Fits(name[at:], width-1) {
		return canvas.Cut(name[:at], width-canvas.Width(name[at:])) + name[at:]
	}
	name = without(name, '(', ')')
	if short := withoutResult(name); canvas.Fits(short, width) {
		return short
	}
	name = Short(name)
	for !canvas.Fits(name, width) {
		inner, ok := dropNamespace(name)
		if !ok {
			return canvas.Cut(name, width)
		}
		name = inner
	}
	return name
}

// Short returns name without its result type, its arguments and its template arguments.
func Short(name string) string {
	if !strings.ContainsAny(name, "(<") {
		return name
	}
	return withoutResult(without(without(name, '(', ')'), '<', '>'))
}

// without removes the bracketed groups that follow a name. Those that stand in for one stay: "<module>",
// "(*Server).Serve", "<T as Trait>::run".
func without(name string, opening, closing byte) string {
	if strings.IndexByte(name, opening) < 0 {
		return name
	}
	name = strings.ReplaceAll(name, "(anonymous namespace)::", "")
	var out strings.Builder
	for i := 0; i < len(name); i++ {
		if n := operatorLength(name[i:]); n > 0 {
			out.WriteString(name[i : i+n])
			i += n - 1
			continue
		}
		if name[i] == opening && i > 0 && !strings.ContainsRune(" .:", rune(name[i-1])) {
			if end := groupEnd(name, i, opening, closing); end > 0 {
				i = end
				if strings.HasPrefix(name[i+1:], " const") && opening == '(' {
					i += len(" const")
				}
				continue
			}
		}
		out.WriteByte(name[i])
	}
	return out.String()
}

// operatorLength returns the length of the C++ operator's name that s starts with, or 0.
func operatorLength(s string) int {
	if s[0] != 'o' {
		return 0
	}
	rest, ok := strings.CutPrefix(s, "operator")
	if !ok {
		return 0
	}
	for _, op := range []string{"()", "<=>", "<<=", ">>=", "<<", ">>", "<=", ">=", "->", "<", ">"} {
		if strings.HasPrefix(rest, op) {
			return len("operator") + len(op)
		}
	}
	return 0
}

// groupEnd returns the index of the bracket that closes the one at start, or the last index when none does.
func groupEnd(name string, start int, opening, closing byte) int {
	depth := 0
	for i := start; i < len(name); i++ {
		if n := operatorLength(name[i:]); n > 0 {
			i += n - 1
		} else if name[i] == opening {
			depth++
		} else if name[i] == closing && name[i-1] != '-' {
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return len(name) - 1
}

// withoutResult removes the result type that the names of C++ templates carry. Only a name with a namespace, or a
// void one, is taken for C++: "memcpy HtoD" stays.
func withoutResult(name string) string {
	name = strings.TrimPrefix(name, "void ")
	depth, start := 0, 0
	for i := 0; i < len(name) && !strings.HasPrefix(name[i:], "operator"); i++ {
		switch name[i] {
		case '<', '(', '{', '[':
			depth++
		case '>', ')', '}', ']':
			depth--
		case ' ':
			if depth == 0 && strings.Contains(name[i:], "::") {
				start = i + 1
			}
		}
	}
	return name[start:]
}

// dropNamespace removes the outermost qualifier of a C++, Rust, Go or Python name.
func dropNamespace(name string) (string, bool) {
	if strings.Contains(name, "+0x") || strings.HasPrefix(name, "[") {
		return name, false
	}
	depth := 0
	for i := 0; i < len(name)-1; i++ {
		switch c := name[i]; {
		case c == '<' || c == '(' || c == '{' || c == '[':
			depth++
		case c == '>' || c == ')' || c == '}' || c == ']':
			depth--
		case depth != 0:
		case c == ':' && name[i+1] == ':' && i+2 < len(name):
			return name[i+2:], !isVague(name[i+2:])
		case c == '/', c == '.' && !strings.Contains(name[i:], "/") && !isCloneSuffix(name[i+1:]):
			return name[i+1:], !isVague(name[i+1:])
		}
	}
	return name, false
}

// isVague reports whether a name says nothing without its qualifier, as in "at::_ops::addmm::call".
func isVague(name string) bool {
	switch name {
	case "call", "redispatch", "apply", "impl", "operator()", "{{closure}}", "__call__", "__init__", "forward", "backward":
		return true
	}
	stem := strings.TrimRight(name, "0123456789.")
	return stem != name && (stem == "func" || stem == "gowrap") || strings.HasPrefix(name, "{lambda")
}

// isCloneSuffix reports whether s is what a compiler appends to a copy of a function, as in "work.constprop.0".
func isCloneSuffix(s string) bool {
	word, _, _ := strings.Cut(s, ".")
	switch word {
	case "cold", "part", "isra", "constprop", "lto_priv", "llvm", "localalias", "abi0":
		return true
	}
	return s[0] >= '0' && s[0] <= '9'
}
