//go:build unix

package cli

import (
	"os"
	"path/filepath"
	"strings"

	"xtop/internal/fault"
)

// tailBytes is how much of the end of the log the pane can show.
const tailBytes = 64 << 10

// A logFile takes the output of a command under run. Unlike a pipe, a file neither blocks nor kills its writer when
// xtop has gone.
type logFile struct{ file *os.File }

func createLog(name string) (logFile, error) {
	var err error
	for _, dir := range []string{".", os.TempDir()} {
		var file *os.File
		path := filepath.Join(dir, defaultFileName(name, ".log"))
		if file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600); err == nil {
			return logFile{file}, nil
		}
	}
	return logFile{}, fault.New("Run xtop in a directory that you can write to", "no place for the command's output: %w", err)
}

func (l logFile) size() int64 {
	info, err := l.file.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

// tail returns the last lines, as a terminal would leave them after a progress bar's carriage returns.
func (l logFile) tail() []string {
	size := l.size()
	text := make([]byte, min(size, tailBytes))
	n, _ := l.file.ReadAt(text, size-int64(len(text)))
	var lines []string
	for line := range strings.Lines(string(text[:n])) {
		line = strings.TrimRight(line, "\r\n")
		lines = append(lines, line[strings.LastIndexByte(line, '\r')+1:])
	}
	if size > tailBytes && len(lines) > 1 {
		return lines[1:] // the first has lost its beginning
	}
	return lines
}

func (l logFile) removeIfEmpty() bool { return l.size() == 0 && os.Remove(l.file.Name()) == nil }

func (l logFile) close() { l.file.Close() }
