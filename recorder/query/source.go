package query

import (
	"cmp"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"xtop/internal/format"
	"xtop/internal/sourcetext"
	"xtop/recorder"
	"xtop/recorder/internal/wire"
)

// A Listing is a function's weight by line, over all the stacks that it is on.
type Listing struct {
	Files []ListedFile // the heaviest first
	// Note says why there are no files, or is empty.
	Note string
}

// A ListedFile holds the lines that have weight, and the text around them.
type ListedFile struct {
	Path  string
	Note  string // why there is no text, or why it may be wrong
	Lines []ListedLine
}

// A ListedLine is one line. Its text is safe to print.
type ListedLine struct {
	Number      int // 0 for code of the file that has no line
	Text        string
	HasText     bool
	Self, Total int64
}

// Lines returns a row for each line of each function.
func (p *Profile) Lines(o FlameOptions) []Row {
	o.Lines, o.FoldRecursion = true, false
	return newView(p, o).rows(func(b branch) uint32 { return b.label })
}

// Listing joins the rows of fn, from Profile.Lines, with its source. That comes from the recording, or else from a
// file under dir, which may be empty. No other file is ever opened: a recording's paths are its target's choice.
func (s *Session) Listing(f Filter, rows []Row, fn Function, dir string) (l Listing) {
	byFile, weights, module := map[string]map[int]ListedLine{}, map[string]int64{}, ""
	for _, r := range rows {
		if r.Name != fn.Name || r.Kind != fn.Kind || fn.File != "" && r.File != fn.File {
			continue
		}
		if module = r.Place.Module; r.File == "" {
			continue
		}
		if byFile[r.File] == nil {
			byFile[r.File] = map[int]ListedLine{}
		}
		byFile[r.File][r.Line] = ListedLine{Number: r.Line, Self: r.Self, Total: r.Total}
		weights[r.File] += r.Total
	}
	for _, name := range slices.SortedFunc(maps.Keys(byFile), func(a, b string) int {
		return cmp.Or(cmp.Compare(weights[b], weights[a]), cmp.Compare(a, b))
	}) {
		l.Files = append(l.Files, s.listFile(f, name, byFile[name], dir))
	}
	if len(l.Files) == 0 {
		l.Note = whyNoLines(fn, module, slices.ContainsFunc(rows, func(r Row) bool { return r.Name == fn.Name }))
	}
	return l
}

func whyNoLines(fn Function, module string, sampled bool) string {
	switch {
	case !sampled:
		return "It has no weight in this range."
	case fn.Kind == recorder.FrameMarker || fn.Kind == recorder.FrameGPU || fn.Kind == recorder.FrameKernel:
		return "It has no source: xtop reads the lines of programs and scripts, not of the OS kernel or the GPU."
	case module == "" || module[0] == '[':
		return "It has no lines. For code that a runtime compiles, they come only from a jitdump file."
	}
	return "It has no lines, as no debug information was read for " + path.Base(module) + ". Build it with -g, or install its debug package."
}

func (s *Session) listFile(f Filter, name string, lines map[int]ListedLine, dir string) ListedFile {
	texts := s.recordedLines(f, name)
	file := ListedFile{Path: name, Note: texts[0]}
	if delete(texts, 0); len(texts) == 0 && dir != "" {
		if found, all := findSource(dir, name); all != nil {
			file.Note = "The text is that of " + format.Text(found) + " now, which may not be what ran"
			for n := range lines {
				for i := max(n-sourcetext.Context, 1); i-sourcetext.Context <= n && i <= len(all); i++ {
					texts[i] = all[i-1]
				}
			}
		}
	}
	if len(texts) == 0 && file.Note == "" {
		file.Note = "The recording does not hold its text. If you have a copy, name its folder with --source-dir"
	}
	if file.Note != "" {
		file.Note += "."
	}
	for _, n := range slices.Collect(maps.Keys(lines)) {
		for i := max(n-sourcetext.Context, 1); n > 0 && i-sourcetext.Context <= n; i++ {
			if text, ok := texts[i]; ok {
				line := lines[i]
				line.Number, line.Text, line.HasText = i, printable(text), true
				lines[i] = line
			}
		}
	}
	file.Lines = sortedBy(lines, func(a, b ListedLine) int { return cmp.Compare(a.Number, b.Number) })
	return file
}

func printable(text string) string {
	const tabStop = 4
	var out strings.Builder
	for i, part := range strings.Split(text, "\t") {
		if i > 0 {
			out.WriteString(strings.Repeat(" ", tabStop-ansi.StringWidth(out.String())%tabStop))
		}
		out.WriteString(format.Text(part))
	}
	return out.String()
}

// recordedLines returns a file's lines by number, with its note as line 0. Later segments win.
func (s *Session) recordedLines(f Filter, name string) map[int]string {
	texts := map[int]string{}
	s.visit(f, func(sel *selection) {
		sel.loadSource()
		maps.Copy(texts, sel.source[name])
	})
	return texts
}

func (c *contents) loadSource() {
	const longest = 1 << 10 // more than the writer keeps of a line
	c.readContexts(&c.sourceRead, func(d *wire.Decoder) {
		for _, line := range wire.Get[wire.SourceLine](d, wire.TableSourceLines) {
			if escape(&line.File); line.Line == 0 {
				escape(&line.Text)
			}
			if c.source == nil {
				c.source = map[string]map[int]string{}
			}
			if c.source[line.File] == nil {
				c.source[line.File] = map[int]string{}
			}
			c.source[line.File][int(line.Line)] = line.Text[:min(len(line.Text), longest)]
			c.weight += 48 + len(line.Text)
		}
	})
}

// findSource returns the file under dir that has the longest end of name for its path. Root is shown only what anyone
// may read.
func findSource(dir, name string) (found string, lines []string) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", nil
	}
	defer root.Close() //nolint:errcheck // only read
	for rest, more := path.Clean("/" + name)[1:], true; more; _, rest, more = strings.Cut(rest, "/") {
		info, err := root.Stat(rest)
		if err != nil || !info.Mode().IsRegular() || os.Geteuid() == 0 && !public(root, rest) {
			continue
		}
		if f, err := root.Open(rest); err == nil {
			lines, _ = sourcetext.Lines(f)
			f.Close()
			return path.Join(dir, rest), lines
		}
	}
	return "", nil
}

// public reports whether anyone may read a file, and enter the folders between it and the root.
func public(root *os.Root, name string) bool {
	for need := os.FileMode(0o004); name != "."; name, need = path.Dir(name), 0o001 {
		if info, err := root.Lstat(name); err != nil || info.Mode()&os.ModeSymlink != 0 || info.Mode()&need == 0 {
			return false
		}
	}
	return true
}
