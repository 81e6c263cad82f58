package foreign

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"xtop/internal/fault"
)

// maxToken is the longest string, number or run of spaces in a JSON file.
const maxToken = 16 << 20

// A jsonReader reads a file that need not fit in memory. A failure ends its loops, and is kept by the converter.
type jsonReader struct {
	*converter
	decoder  *jsontext.Decoder
	newlines int // in all that the decoder has been given
	given    int64
	// openEnded says that the file is a bare array of events, whose ] Chrome's format lets a writer leave out.
	openEnded, ended bool
}

func (c *converter) readJSON(r io.Reader) error {
	j := &jsonReader{converter: c}
	r = &repairer{source: bufio.NewReader(r)}
	j.decoder = jsontext.NewDecoder(readerFunc(func(b []byte) (int, error) {
		if j.given-j.decoder.InputOffset() > maxToken {
			return 0, fmt.Errorf("a value is longer than %d MiB", maxToken>>20)
		}
		n, err := r.Read(b)
		j.given, j.newlines = j.given+int64(n), j.newlines+bytes.Count(b[:n], []byte("\n"))
		return n, err
	}), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

	t, s := newTrace(j), &speedscope{jsonReader: j}
	if j.openEnded = j.decoder.PeekKind() == '['; j.openEnded {
		t.readEvents()
	} else {
		for key := range j.members() {
			if key := string(key); !t.readMember(key) && !s.readMember(key) {
				j.skip()
			}
		}
	}
	if _, err := j.decoder.ReadToken(); j.ended {
		c.notef("ends without its closing bracket, so it may be cut short.")
	} else if !errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		j.badf("more follows the end of the JSON")
	}
	switch {
	case c.err != nil:
		return c.err
	case t.found:
		return t.convert()
	case s.found:
		return s.convert()
	}
	return c.unknown(` (its JSON has neither "traceEvents" nor "profiles")`)
}

// badf fails at the line that is being read.
func (j *jsonReader) badf(text string, args ...any) {
	j.failAt(j.decoder.InputOffset(), fmt.Sprintf(text, args...))
}

func (j *jsonReader) failAt(offset int64, problem string) {
	if j.err != nil {
		return
	}
	unread := j.decoder.UnreadBuffer()
	ahead := unread[min(max(0, offset-j.decoder.InputOffset()), int64(len(unread))):]
	j.fail(fault.New("Copy or write it again.", "%s: line %d: %s", j.name, 1+j.newlines-bytes.Count(ahead, []byte("\n")), problem))
}

func (j *jsonReader) check(err error) bool {
	if err == nil {
		return true
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		j.failAt(j.given, "the file ends in the middle of its JSON")
	} else if ok {
		j.failAt(syntax.ByteOffset, syntax.Err.Error())
	} else if cause := errors.Unwrap(err); cause != nil {
		j.badf("%v", cause)
	} else {
		j.badf("%v", err)
	}
	return false
}

func (j *jsonReader) skip() { j.check(j.decoder.SkipValue()) }

// enter starts an object or an array. null is an empty one.
func (j *jsonReader) enter(kind jsontext.Kind, what string) bool {
	token, err := j.decoder.ReadToken()
	if j.check(err) && token.Kind() != kind && token.Kind() != 'n' {
		j.badf("want %s", what)
	}
	return j.err == nil && token.Kind() == kind
}

func (j *jsonReader) more(end jsontext.Kind) bool {
	if j.err == nil && j.decoder.PeekKind() == end {
		j.skipToken()
		return false
	}
	if j.err == nil && j.openEnded && j.decoder.StackDepth() == 1 && j.decoder.PeekKind() == 0 {
		_, err := j.decoder.ReadToken()
		if j.ended = errors.Is(err, io.ErrUnexpectedEOF); !j.ended {
			j.check(err)
		}
		return false
	}
	return j.err == nil
}

func (j *jsonReader) skipToken() {
	_, err := j.decoder.ReadToken()
	j.check(err)
}

// members yields the keys of an object, each valid until its value is read, which the loop must do.
func (j *jsonReader) members() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for entered := j.enter('{', "an object"); entered && j.more('}'); {
			key, err := j.decoder.ReadValue()
			if !j.check(err) || !yield(key[1:len(key)-1]) {
				return
			}
		}
	}
}

// elements yields once for each element of an array, which the loop must read.
func (j *jsonReader) elements() func(yield func() bool) {
	return func(yield func() bool) {
		for entered := j.enter('[', "an array"); entered && j.more(']'); {
			if !yield() {
				return
			}
		}
	}
}

// scalar returns a string's contents, still escaped, or a number. It is valid until the next read. Other values are empty.
func (j *jsonReader) scalar() []byte {
	kind := j.decoder.PeekKind()
	if kind != '"' && kind != '0' {
		j.skip()
		return nil
	}
	value, err := j.decoder.ReadValue()
	if !j.check(err) {
		return nil
	}
	if kind == '"' {
		return value[1 : len(value)-1]
	}
	return value
}

func unescape(contents []byte) string {
	if bytes.IndexByte(contents, '\\') < 0 {
		return string(contents)
	}
	// It fails only for bytes that are not UTF-8, which it replaces.
	text, _ := jsontext.AppendUnquote(nil, `"`+string(contents)+`"`)
	return string(text)
}

func (j *jsonReader) text() string { return unescape(j.scalar()) }

// whole returns a number, or fallback for anything else.
func (j *jsonReader) whole(fallback int64) int64 {
	if n, ok := decimal(j.scalar(), 0); ok {
		return n
	}
	return fallback
}

// decimal returns a number times ten to the power of places. It is exact, which a float64 is not for a time of day in
// nanoseconds.
func decimal(text []byte, places int) (n int64, ok bool) {
	const largest = math.MaxInt64 / 2
	left := -1 // places still to read, once the point has been
	for _, c := range text {
		switch {
		case c == '.' && left < 0:
			left = places
		case c < '0' || c > '9':
			v, err := strconv.ParseFloat(string(text), 64)
			v = math.Round(v * math.Pow10(places))
			return int64(v), err == nil && math.Abs(v) < largest
		case n > largest/10:
			return 0, false
		case left != 0:
			n, left = 10*n+int64(c-'0'), max(-1, left-1)
		}
	}
	if left < 0 {
		left = places
	}
	for ; left > 0 && n <= largest/10; left-- {
		n *= 10
	}
	return n, left == 0 && len(text) > 0
}
