package format

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Text makes a target's text safe to print. Control characters, line separators, direction overrides and bytes that
// are not UTF-8 become escapes such as \n and \x1b, so that different names stay different. It is idempotent.
func Text(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, steersTerminal) {
		return s
	}
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == '\n':
			out.WriteString(`\n`)
		case r == '\t':
			out.WriteString(`\t`)
		case size == 1 && (r == utf8.RuneError || steersTerminal(r)):
			fmt.Fprintf(&out, `\x%02x`, s[0])
		case steersTerminal(r):
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			out.WriteString(s[:size])
		}
		s = s[size:]
	}
	return out.String()
}

func steersTerminal(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

var plainWord = regexp.MustCompile(`^[\pL\pN_./:@%+=,-]+$`)

// ShellWord spells a path so that it can be pasted into a command.
func ShellWord(path string) string {
	if strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	if plainWord.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}

// SplitFunction reads [LIBRARY:]SYMBOL. A symbol may hold "::", and single colons after a bracket.
func SplitFunction(text string) (library, name string) {
	library, name, found := strings.Cut(text, ":")
	if !found || strings.HasPrefix(name, ":") || strings.ContainsAny(library, "[(<") {
		return "", text
	}
	return library, name
}

// NamesLibrary reports whether a LIBRARY means a file: by its path, or by its name with or without its version and
// "lib". The empty name means every file.
func NamesLibrary(name, path string) bool {
	base := path[strings.LastIndexByte(path, '/')+1:]
	for _, stem := range []string{name, "lib" + name} {
		rest, ok := strings.CutPrefix(base, stem)
		if ok && (rest == "" || rest[0] == '.' || len(rest) > 1 && rest[0] == '-' && '0' <= rest[1] && rest[1] <= '9') {
			return true
		}
	}
	return name == "" || name == path
}
