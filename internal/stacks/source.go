//go:build unix

package stacks

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"xtop/internal/sourcetext"
	"xtop/internal/target"
	"xtop/recorder"
)

// The files read last are kept, up to this many and this many bytes.
const keptSources, keptSourceBytes = 64, 4 << 20

// A fileView is how a process last saw the files.
type fileView struct {
	files *target.Files
	dir   string
}

// look notes how the process sees the files now, so that its sources can be read once it has ended.
func (p *Process) look() {
	if p.resolver.NoSource || p.target == nil {
		return
	}
	files, err := p.target.Files()
	dir := p.target.WorkingDirectory()
	if err != nil || !p.alive() {
		return
	}
	// A process that becomes root, as by running su, may have named root's files before.
	if old := p.view.Load(); old == nil || old.files.UID() == 0 || files.UID() != 0 {
		p.view.Store(&fileView{files, dir})
	}
}

// Sources returns the reader of a process's source files, or nil if the process is not known.
func (r *Resolver) Sources(pid int) recorder.SourceReader {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if p := r.processes[pid]; p != nil && !r.NoSource {
		return p
	}
	return nil
}

// ReadSource reads a file that the process's frames name, with the rights of its owner.
func (p *Process) ReadSource(name string) recorder.SourceText {
	view := p.view.Load()
	if view == nil || strings.HasPrefix(name, "<") { // Python's "<string>" and the like
		return recorder.SourceText{}
	}
	if !path.IsAbs(name) {
		name = view.dir + "/" + name
	}
	read := p.resolver.sources.find(view.files, name)
	if read == nil {
		p.look() // it may have given up rights since
		if view = p.view.Load(); view == nil {
			return recorder.SourceText{}
		}
		read = readSource(view.files, name)
		p.resolver.sources.add(read)
	}
	text := read.SourceText
	if p.target != nil && text.Lines != nil && read.modified.After(p.target.Started().Add(clocksDifferBy)) {
		text.Note = "It was changed after the process started, so its lines may have moved"
	}
	return text
}

type sourceFile struct {
	files *target.Files
	name  string
	recorder.SourceText
	modified time.Time
	bytes    int
}

func readSource(files *target.Files, name string) *sourceFile {
	read := &sourceFile{files: files, name: name}
	f, err := files.Open(name)
	if err == nil {
		defer f.Close()
		if info, err := f.Stat(); err == nil {
			read.modified, read.bytes = info.ModTime(), int(info.Size())
		}
		read.Lines, err = sourcetext.Lines(f)
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	switch {
	case errors.Is(err, fs.ErrPermission):
		read.Note = "The process's owner may not read it"
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		read.Note = "It was not read: " + err.Error()
	}
	return read
}

type sourceCache struct {
	mu    sync.Mutex
	files []*sourceFile // the last used last
}

func (c *sourceCache) find(files *target.Files, name string) *sourceFile {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.files, func(f *sourceFile) bool { return f.files == files && f.name == name })
	if i < 0 {
		return nil
	}
	f := c.files[i]
	c.files = append(slices.Delete(c.files, i, i+1), f)
	return f
}

func (c *sourceCache) add(f *sourceFile) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.files = append(c.files, f)
	bytes := 0
	for i, kept := range slices.Backward(c.files) {
		if bytes += kept.bytes; kept != f && (bytes > keptSourceBytes || len(c.files)-i > keptSources) {
			c.files = slices.Delete(c.files, 0, i+1)
			return
		}
	}
}
