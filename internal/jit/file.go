package jit

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime"
	"time"

	"xtop/recorder"
)

const (
	// chunk is the most that one Read takes in.
	chunk = 512 << 10
	// tailSize bytes before the place reached must stay as they were, or the file has been written anew.
	tailSize = 64
)

var (
	errFull = errors.New("it lists more code than xtop keeps")
	errSlow = errors.New("it is too large, or changes too fast, to be read without holding up samples")
)

// A parser takes entries from the start of data, and returns how far to go on, which may be beyond data. It stops
// early once the table is tired. Those without a time of their own were made after since.
type parser interface {
	parse(data []byte, t *table, since recorder.Time) (used int64, err error)
}

// A File follows a perf map or a jitdump file. It is not safe for concurrent use.
type File struct {
	file      *os.File
	newParser func() parser
	account   *account
	held      bool // the last Read had to leave what was waiting
	// Versions counts the times that the file has been written anew.
	Versions int
	progress
}

type progress struct {
	parser   parser
	table    table
	offset   int64
	tail     []byte
	size     int64
	modified time.Time
	caughtUp recorder.Time // when the end of the file was last reached
	behind   bool
	err      error
}

// NewPerfMap follows a perf map, which it then owns.
func NewPerfMap(f *os.File) *File { return newFile(f, func() parser { return &perfMap{} }) }

// NewDump follows a jitdump file, which it then owns. Its writer's clock is ahead of the recorder's by lead.
func NewDump(f *os.File, lead time.Duration) *File {
	return newFile(f, func() parser { return &dump{lead: lead} })
}

func newFile(f *os.File, newParser func() parser) *File {
	file := &File{file: f, newParser: newParser, account: common.open(), progress: progress{parser: newParser(), behind: true}}
	runtime.AddCleanup(file, (*account).close, file.account) // a recording may need its names after the process has ended
	return file
}

// Close closes the file.
func (f *File) Close() {
	f.file.Close()
	f.account.close()
}

// Is reports whether f follows that very file.
func (f *File) Is(other fs.FileInfo) bool {
	info, err := f.file.Stat()
	return err == nil && os.SameFile(info, other)
}

// Read takes in some of what has been written, and reports whether more can be taken at once.
func (f *File) Read() (more bool) {
	now := recorder.Now()
	info, err := f.file.Stat()
	if err != nil {
		return false
	}
	if f.behind || info.Size() != f.size || !info.ModTime().Equal(f.modified) {
		others, allowed := f.account.begin(now)
		if f.held = !allowed; f.held {
			f.behind = true
			return false
		}
		if !bytes.Equal(f.tail, f.readTail()) || info.Size() < f.size {
			f.progress = progress{parser: f.newParser()}
			f.Versions++
		}
		f.size, f.modified = info.Size(), info.ModTime()
		f.table.others, f.table.work = others, 0
		f.readChunk()
		f.account.settle(f.table.work, f.table.bytes)
	}
	if !f.behind {
		f.caughtUp = now
	}
	return f.behind
}

func (f *File) readChunk() {
	const maxFile = 4 << 30 // a sparse file can be endless
	if f.behind = false; f.offset >= maxFile {
		f.err = errFull
	}
	if f.err != nil || f.offset >= f.size {
		return
	}
	data := make([]byte, min(f.size-f.offset, chunk))
	n, err := f.file.ReadAt(data, f.offset)
	if err != nil && !errors.Is(err, io.EOF) {
		f.err = err
		return
	}
	var used int64
	used, f.err = f.parser.parse(data[:n], &f.table, f.caughtUp)
	f.offset += used
	f.behind, f.tail = (n == chunk || f.table.tired()) && used > 0 && f.err == nil, nil
	f.table.work += time.Duration(n) * byteWork / 100
	if f.offset <= f.size {
		f.tail = make([]byte, min(f.offset, tailSize))
		f.tail = f.readTail()
	}
}

func (f *File) readTail() []byte {
	tail := make([]byte, len(f.tail))
	n, _ := f.file.ReadAt(tail, f.offset-int64(len(tail)))
	return tail[:n]
}

// Find names the code that was at addr at that time, or returns nil. It knows nothing while more is waiting to be read.
func (f *File) Find(addr uint64, at recorder.Time) *recorder.Symbol {
	if e := f.table.find(addr, at); e != nil && !f.behind {
		return e.symbolAt(addr)
	}
	return nil
}

// Err says why some of the file's names are missing, or is nil.
func (f *File) Err() error {
	switch {
	case f.err != nil:
		return f.err
	case f.table.full:
		return errFull
	case f.held:
		return errSlow
	}
	return nil
}
