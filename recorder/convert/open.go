package convert

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/internal/nameless"
	"xtop/recorder/convert/internal/foreign"
	"xtop/recorder/internal/wire"
	"xtop/recorder/query"
)

// OpenOptions say how other tools' files are read.
type OpenOptions struct {
	// Measure chooses among a file's sample types, events or units. The default is the file's own.
	Measure string
	// SkipBadLines leaves out the lines of a text file that cannot be read, with a notice, rather than fail.
	SkipBadLines bool
}

// ImportProbe is the probe of the notices about an imported file.
const ImportProbe = foreign.Probe

// Open is query.Open for files of any format that xtop reads, where "-" is standard input. Each that is not a
// recording becomes one, in a temporary file without a name.
func Open(o OpenOptions, paths ...string) (*query.Session, error) {
	var inputs []query.Input
	for _, path := range paths {
		file, err := asRecording(path, o)
		if err != nil {
			for _, in := range inputs {
				in.File.Close()
			}
			return nil, err
		}
		inputs = append(inputs, query.Input{Path: nameOf(path), File: file})
	}
	return query.OpenInputs(inputs...)
}

func nameOf(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// asRecording returns nil for what query can open by its path, or refuse in its own words.
func asRecording(path string, o OpenOptions) (*os.File, error) {
	if path == "-" {
		return imported(nameOf(path), os.Stdin, o)
	}
	// Without O_NONBLOCK, opening a pipe would wait for a writer.
	source, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil || info.IsDir() || info.Mode().IsRegular() && startsAsRecording(source) {
		return nil, nil
	}
	if info.Mode().Type() == fs.ModeNamedPipe {
		awaitWriter(source)
	}
	file, err := imported(path, source, o)
	if errors.Is(err, foreign.ErrUnknown) && info.Mode().IsRegular() {
		// It may be a recording whose first bytes are damaged.
		if s, err := query.Open(path); err == nil {
			return nil, s.Close()
		}
	}
	return file, err
}

func startsAsRecording(f *os.File) bool {
	head := make([]byte, len(wire.Magic))
	n, _ := f.ReadAt(head, 0)
	return string(head[:n]) == wire.Magic[:n]
}

func imported(name string, source io.Reader, o OpenOptions) (*os.File, error) {
	var kept *os.File
	written, err := nameless.Create("")
	if err == nil {
		defer written.Close()
		kept, err = nameless.Again(written)
	}
	if err != nil {
		return nil, fault.New("Set TMPDIR to a directory that you can write to.", "cannot read %s without a temporary file: %w", format.Text(name), err)
	}
	if err := foreign.Convert(name, source, written, foreign.Options(o)); err != nil {
		kept.Close()
		return nil, err
	}
	return kept, nil
}
