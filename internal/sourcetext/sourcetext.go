// Package sourcetext reads a target's source files within bounds, for the recorder and for queries.
package sourcetext

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// Context is the number of lines that are shown on each side of one with samples.
const Context = 3

const (
	maxFile  = 16 << 20
	maxLines = 500_000
	maxLine  = 240 // bytes
)

// Lines returns the lines of a text, without their ends. Long ones are cut. They are not yet safe to print.
func Lines(r io.Reader) ([]string, error) {
	text, err := io.ReadAll(io.LimitReader(r, maxFile+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxFile || bytes.Count(text, []byte{'\n'}) > maxLines:
		return nil, fmt.Errorf("it has more than %d MiB or %d lines", maxFile>>20, maxLines)
	case bytes.IndexByte(text, 0) >= 0:
		return nil, errors.New("it is not text")
	}
	// Compilers and Python alike take a lone carriage return for the end of a line.
	ends := strings.NewReplacer("\r\n", "\n", "\r", "\n")
	var lines []string
	for line := range strings.Lines(ends.Replace(strings.TrimPrefix(string(text), "\ufeff"))) {
		if line = strings.TrimRight(line, " \t\n"); len(line) > maxLine {
			end := maxLine
			for end > maxLine-utf8.UTFMax && !utf8.RuneStart(line[end]) {
				end--
			}
			line = line[:end] + "…"
		}
		if lines = append(lines, line); len(lines) == maxLines {
			break
		}
	}
	return lines, nil
}
