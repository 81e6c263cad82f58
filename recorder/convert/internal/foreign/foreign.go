// Package foreign turns the profiles of other tools into recordings. It tells formats apart by their contents.
package foreign

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"regexp"

	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/recorder/internal/wire"
)

// Options are convert.OpenOptions.
type Options struct {
	Measure      string
	SkipBadLines bool
}

// Probe is the probe of the notices about an imported file.
const Probe = "import"

// ErrUnknown is the cause of the failure for a file in none of the formats.
var ErrUnknown = errors.New("not an xtop recording, nor a profile that xtop reads")

const knownFormats = "It reads pprof, folded stacks, perf script text, speedscope JSON and torch.profiler traces."

// Convert writes source, which is called name, to the empty file out as a recording.
func Convert(name string, source io.Reader, out *os.File, o Options) error {
	c := &converter{Options: o, name: format.Text(name), out: out}
	defer c.input.close()
	text, err := c.input.open(source)
	if err == nil {
		err = c.read(text)
	}
	// What went wrong below the parser explains why that failed.
	err = cmp.Or(c.input.failure(c.name), c.err, err)
	if err == nil && c.writer == nil {
		return nil // a recording was copied
	}
	return cmp.Or(err, c.close())
}

var (
	jsonStart     = regexp.MustCompile(`^\s*(\{\s*["}]|\[\s*[{\]])`)
	jsonAfterText = regexp.MustCompile("^\\s*(```|//|/\\*).*\n\\s*[{[]")
)

var otherPackings = []struct {
	name, command string
	offset        int
	magic         string
}{
	{"xz", "xz -dc", 0, "\xfd7zXZ\x00"}, {"bzip2", "bzip2 -dc", 4, "1AY&SY"}, {"lz4", "lz4 -dc", 0, "\x04\x22\x4d\x18"},
	{"zip", "funzip", 0, "PK\x03\x04"}, {"tar", "tar -xO", 257, "ustar\x00"}, {"tar", "tar -xO", 257, "ustar  \x00"},
}

func (c *converter) read(r *bufio.Reader) error {
	head, _ := r.Peek(headSize)
	for _, p := range otherPackings {
		if len(head) > p.offset && bytes.HasPrefix(head[p.offset:], []byte(p.magic)) {
			return fault.New("Unpack it first, or pipe it through: "+p.command, "%s is packed with %s, and xtop undoes only gzip and zstd", c.name, p.name)
		}
	}
	switch {
	case len(bytes.TrimSpace(head)) == 0 && len(head) < headSize:
		return fault.New("Check what wrote it.", "%s is empty", c.name)
	case bytes.HasPrefix(head, []byte(wire.Magic)):
		if _, err := io.Copy(c.out, r); err != nil {
			return c.temporaryFault(err)
		}
		return nil
	case bytes.HasPrefix(head, []byte("PERFILE2")):
		return fault.New("Try: perf script -i "+c.name+" | xtop replay -", "%s is perf's own data, which only perf can name the functions of", c.name)
	case isPprof(head):
		return c.readPprof(r)
	case bytes.IndexByte(head[:min(len(head), 512)], 0) >= 0:
		return c.unknown("")
	case jsonStart.Match(head):
		return c.readJSON(r)
	case jsonAfterText.Match(head):
		return fault.New("Leave only the JSON.", "%s: line 1 is a comment or a code fence, which JSON cannot have", c.name)
	case isPerfScript(head):
		return c.readPerfScript(r)
	}
	return c.readFolded(r)
}

func (c *converter) unknown(detail string) error {
	return fault.New(knownFormats, "%s is %w%s", c.name, ErrUnknown, detail)
}
