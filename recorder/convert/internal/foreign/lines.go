package foreign

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"strconv"
	"strings"

	"xtop/internal/fault"
	"xtop/internal/format"
)

const (
	maxLine = 16 << 20
	// maxHeading is how many lines that are not comments may come before the data.
	maxHeading = 50
)

// lines reads a text file, and deals with the lines that a parser cannot.
type lines struct {
	*converter
	scanner *bufio.Scanner
	number  int
	started bool // a line of data has been read

	heading, skipped []int // the first few, by number
	headingLines     int
	skippedLines     int64
	firstBad         error
}

func (c *converter) lines(r io.Reader) *lines {
	l := &lines{converter: c, scanner: bufio.NewScanner(r)}
	l.scanner.Buffer(make([]byte, headSize), maxLine)
	l.scanner.Split(splitLines)
	return l
}

// splitLines ends a line at LF, CR LF or CR.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	const ahead = 4096 // so that a file without LF is not searched to the end of the buffer for each line
	for from := 0; from < len(data); from += ahead {
		part := data[from:min(len(data), from+ahead)]
		end := bytes.IndexByte(part, '\n')
		if end >= 0 {
			part = part[:end]
		}
		if cr := bytes.IndexByte(part, '\r'); cr >= 0 {
			end = cr
		}
		if end < 0 {
			continue
		}
		end += from
		switch {
		case bytes.HasPrefix(data[end:], []byte("\r\n")):
			return end + 2, data[:end], nil
		case data[end] == '\r' && end+1 == len(data) && !atEOF:
			return 0, nil, nil
		}
		return end + 1, data[:end], nil
	}
	if atEOF && len(data) > 0 {
		return len(data), data, nil
	}
	return 0, nil, nil
}

// next returns the next line, without space at its end. It is valid until the next call.
func (l *lines) next() ([]byte, bool) {
	if l.err != nil || !l.scanner.Scan() {
		return nil, false
	}
	l.number++
	// Files that were joined have a byte order mark in the middle, and DOS ends one with Ctrl-Z.
	return bytes.TrimRight(bytes.TrimPrefix(l.scanner.Bytes(), []byte("\ufeff")), " \t\u00a0\x1a"), true
}

// reject takes a line that is not data. Above the data it is part of a heading, unless it looks like data.
func (l *lines) reject(line []byte, likeData bool, problem string) {
	const quoted, listed = 60, 5
	heading := !l.started && !likeData
	if l.firstBad == nil || !heading && !l.SkipBadLines {
		text := string(line)
		if len(text) > quoted {
			text = "…" + strings.ToValidUTF8(text[len(text)-quoted:], "")
		}
		l.firstBad = errors.New("line " + strconv.Itoa(l.number) + " " + problem + ": \"" + format.Text(text) + "\"")
	}
	switch {
	case heading && l.headingLines == maxHeading:
		l.fail(l.unknown(" (" + l.firstBad.Error() + ")"))
	case heading:
		if l.headingLines++; len(l.heading) < listed {
			l.heading = append(l.heading, l.number)
		}
	case l.SkipBadLines:
		if l.skippedLines++; len(l.skipped) < listed {
			l.skipped = append(l.skipped, l.number)
		}
	case l.started:
		l.fail(fault.New("Correct it, or add --skip-bad-lines.", "%s: %w", l.name, l.firstBad))
	default:
		l.fail(l.unknown(" (" + l.firstBad.Error() + ")"))
	}
}

func (l *lines) finish() error {
	switch err := l.scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fault.New("Check that it is the file you meant.", "%s: line %d is longer than %d MiB", l.name, l.number+1, maxLine>>20)
	case err != nil || l.err != nil:
		return cmp.Or(l.err, err)
	case !l.started && l.firstBad != nil:
		return l.unknown(" (" + l.firstBad.Error() + ")")
	case !l.started:
		return fault.New("Check what wrote it.", "%s has only comments", l.name)
	}
	if l.headingLines > 0 {
		l.notef("took %s for a heading.", spellLines(l.heading, int64(l.headingLines)))
	}
	if l.skippedLines > 0 {
		l.notef("could not read %s.", spellLines(l.skipped, l.skippedLines))
	}
	return nil
}

func spellLines(first []int, all int64) string {
	var texts []string
	for _, n := range first {
		texts = append(texts, "line "+strconv.Itoa(n))
	}
	text := strings.Join(texts, ", ")
	if more := all - int64(len(first)); more > 0 {
		text += " and " + format.Count(more) + " more"
	}
	return text
}
