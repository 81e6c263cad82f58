package view

import (
	"slices"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/themes"
	"xtop/ui/internal/canvas"
	"xtop/ui/internal/label"
)

// Callers lists a call path, given root first, from its leaf outwards. Where Python called, that is what the reader
// is after, so a long run of native frames above it keeps only its ends.
func Callers(path []recorder.Symbol, width int) []canvas.Line {
	stack := slices.Clone(path)
	slices.Reverse(stack)
	isPython := func(s recorder.Symbol) bool { return s.Kind == recorder.FramePython }
	var lines []canvas.Line
	const kept = 3
	for i := 0; i < len(stack); i++ {
		s := stack[i]
		where := Where(query.Place{File: s.File, Line: s.Line})
		name := label.Fit(s.Name, max(width-6-canvas.Width(where), 12))
		lines = append(lines, canvas.In(KindRole(s.Kind), "  ■ ").Add(themes.Text, name).Add(themes.Dim, "  "+where))
		if native := slices.IndexFunc(stack[i+1:], isPython); i == kept-1 && native > kept+1 && !slices.ContainsFunc(stack[:kept], isPython) {
			lines = append(lines, canvas.In(themes.Dim, "    … "+format.Plural(int64(native-kept), "native frame")))
			i += native - kept
		}
	}
	return lines
}
