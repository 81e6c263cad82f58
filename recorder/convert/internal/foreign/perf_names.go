package foreign

import (
	"path"
	"regexp"
	"strings"

	"xtop/recorder"
)

// Functions are named as the stackcollapse scripts name them, so that a file gives the stacks that people know.

var (
	symbolOffset = regexp.MustCompile(`\+0x[0-9a-f]+$`)
	jitMap       = regexp.MustCompile(`/perf-\d+\.map$`)
	kernelModule = regexp.MustCompile(`^\[(guest\.)?kernel\.|vmlinux|\.ko(\.[a-z]+)?$`)
)

// parsePerfFrame reads "SYMBOL+OFFSET (MODULE)". A JIT's symbol may hold inlined calls, which come outermost first.
func parsePerfFrame(text string) (names []string, kind recorder.FrameKind, module string) {
	symbol, module := splitModule(text)
	if module == "[unknown]" || module == "inlined" {
		module = ""
	}
	if kernelModule.MatchString(module) {
		kind = recorder.FrameKernel
	}
	symbol = symbolOffset.ReplaceAllString(symbol, "")
	if symbol == "" || symbol == "[unknown]" {
		if symbol = "[unknown]"; module != "" {
			symbol = "[" + path.Base(module) + "]"
		}
		return []string{symbol}, kind, module
	}
	if !jitMap.MatchString(module) {
		return []string{withoutArguments(symbol)}, kind, module
	}
	for name := range strings.SplitSeq(symbol, "->") {
		if name = withoutArguments(name); strings.HasPrefix(name, "L") && strings.Contains(name, ";") {
			if name = strings.ReplaceAll(name, ";", ":"); strings.Contains(name, "/") {
				name = name[1:]
			}
		}
		names = append(names, name)
	}
	return names, kind, module
}

// splitModule finds the brackets at the end, which may hold more: "(/lib/a.so (deleted))".
func splitModule(text string) (symbol, module string) {
	depth := 0
	for i := len(text) - 1; i >= 0 && strings.HasSuffix(text, ")"); i-- {
		switch text[i] {
		case ')':
			depth++
		case '(':
			depth--
		}
		if depth > 0 {
			continue
		}
		if i == 0 || text[i-1] == ' ' || text[i-1] == '\t' {
			return strings.TrimSpace(text[:i]), text[i+1 : len(text)-1]
		}
		break
	}
	return text, ""
}

// withoutArguments cuts a name at the first bracket that is not inside others, Go's receiver or an unnamed namespace.
func withoutArguments(name string) string {
	depth := 0
	for i, c := range name {
		switch {
		case c == '(' && depth == 0 && i > 0 && name[i-1] != '.' && !strings.HasPrefix(name[i:], "(anonymous namespace)"):
			return strings.TrimSpace(name[:i])
		case strings.ContainsRune("<({[", c):
			depth++
		case strings.ContainsRune(">)}]", c):
			depth = max(0, depth-1)
		}
	}
	return name
}
