package testenv

import "testing"

// Fresh returns the lines that the program has printed and nobody has read, and n more.
func (p *Program) Fresh(tb testing.TB, n int) []string {
	tb.Helper()
	lines := make([]string, len(p.lines)+n)
	for i := range lines {
		lines[i] = p.Line(tb)
	}
	return lines
}
