// Package search matches names against what the user has typed so far.
package search

import (
	"regexp"
	"strings"
	"unicode"
)

// A Pattern is a regular expression that ignores case unless it holds a capital. One that does not compile matches
// as plain text, and a leading "!" negates it. The zero value is no search.
type Pattern struct {
	Text   string
	re     *regexp.Regexp
	negate bool
}

// Compile never fails.
func Compile(text string) Pattern {
	expr, negate := strings.CutPrefix(text, "!")
	if expr == "" {
		return Pattern{Text: text}
	}
	flags := "(?i)"
	if hasCapital(expr) {
		flags = ""
	}
	re, err := regexp.Compile(flags + expr)
	if err != nil {
		re = regexp.MustCompile(flags + regexp.QuoteMeta(strings.ToValidUTF8(expr, "\uFFFD")))
	}
	return Pattern{Text: text, re: re, negate: negate}
}

// Exactly returns the pattern that matches name alone.
func Exactly(name string) Pattern {
	return Compile("(?-i)^" + regexp.QuoteMeta(strings.ToValidUTF8(name, "\uFFFD")) + "$")
}

// hasCapital skips escapes such as \W.
func hasCapital(expr string) bool {
	escaped := false
	for _, r := range expr {
		if unicode.IsUpper(r) && !escaped {
			return true
		}
		escaped = r == '\\' && !escaped
	}
	return false
}

// Active reports whether there is anything to search for.
func (p Pattern) Active() bool { return p.re != nil }

// Matches reports whether the search finds name. No search finds nothing.
func (p Pattern) Matches(name string) bool { return p.re != nil && p.re.MatchString(name) != p.negate }

// Keeps reports whether a table shows the row of that name. No search keeps everything.
func (p Pattern) Keeps(name string) bool { return p.re == nil || p.Matches(name) }

// Regexp returns the expression, or nil when there is none or it is negated.
func (p Pattern) Regexp() *regexp.Regexp {
	if p.negate {
		return nil
	}
	return p.re
}
