package query

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"xtop/recorder/internal/wire"
)

// A source is a file or a Tail.
type source interface {
	io.ReaderAt
	io.Closer
}

// A reader fetches and checks chunks.
type reader struct {
	source source
	size   int64

	window   []byte // the bytes last read
	windowAt int64

	decoder  wire.Decoder
	samples  []wire.Sample
	launches []wire.Launch
	blocks   []block
}

// A chunk is a header and its place in the file.
type chunk struct {
	wire.Header
	at int64
}

func (c chunk) end() int64 { return c.at + int64(c.Size+c.Length) }

// bytes returns n bytes, or fewer at the end of the file. They are valid until the next call.
func (r *reader) bytes(at int64, n int) ([]byte, error) {
	const readAhead = 2048
	if at < 0 || at > r.size {
		return nil, wire.ErrDamaged
	}
	n = int(min(int64(n), r.size-at))
	if at < r.windowAt || at+int64(n) > r.windowAt+int64(len(r.window)) {
		size := int(min(int64(max(n, readAhead)), r.size-at))
		r.window, r.windowAt = slices.Grow(r.window[:0], size)[:size], at
		if got, err := r.source.ReadAt(r.window, at); got < size {
			r.window = r.window[:0]
			return nil, err
		}
	}
	return r.window[at-r.windowAt:][:n], nil
}

// errPreamble is returned where a chunk was expected and the next segment starts.
var errPreamble = errors.New("start of a segment")

func (r *reader) chunkAt(at int64) (chunk, error) {
	b, err := r.bytes(at, wire.MaxHeaderSize)
	if err != nil {
		return chunk{}, err
	}
	if len(b) > 0 && b[0] == wire.Magic[0] {
		return chunk{}, errPreamble
	}
	header, err := wire.ParseHeader(b)
	c := chunk{Header: header, at: at}
	if err == nil && c.end() > r.size {
		err = wire.ErrShort
	}
	return c, err
}

// decode checks a chunk and passes its tables to read. It fails if any table that read got was malformed.
func (r *reader) decode(c chunk, read func(*wire.Decoder)) error {
	payload, err := r.bytes(c.at+int64(c.Size), c.Length)
	if err != nil {
		return err
	}
	if !c.Matches(payload) {
		return wire.ErrDamaged
	}
	r.decoder.Reset(payload)
	if read(&r.decoder); r.decoder.Failed() {
		return wire.ErrDamaged
	}
	return nil
}

func (r *reader) readSamples(c chunk) ([]wire.Sample, error) {
	r.samples = r.samples[:0]
	err := r.decode(c, func(d *wire.Decoder) { r.samples = wire.GetSamples(d, r.samples) })
	return r.samples, err
}

func (r *reader) readLaunches(c chunk) ([]wire.Launch, error) {
	r.launches = r.launches[:0]
	err := r.decode(c, func(d *wire.Decoder) { r.launches = wire.GetLaunches(d, r.launches) })
	return r.launches, err
}

func (r *reader) versionAt(at int64) (int, error) {
	b, err := r.bytes(at, wire.PreambleSize)
	if err != nil {
		return 0, err
	}
	return wire.ParsePreamble(b)
}

// beginAt reads the start of a segment, and returns where its next chunk is.
func (r *reader) beginAt(at int64) (begin wire.Begin, body int64, err error) {
	version, err := r.versionAt(at)
	if err != nil {
		return begin, 0, err
	}
	c, err := r.chunkAt(at + int64(wire.PreambleSize))
	if err != nil {
		return begin, 0, err
	}
	var rows []wire.Begin
	if err := r.decode(c, func(d *wire.Decoder) { rows = wire.Get[wire.Begin](d, wire.TableBegin) }); err != nil {
		return begin, 0, err
	}
	if version > wire.Version || c.Kind != wire.KindBegin || len(rows) == 0 {
		return begin, 0, wire.ErrDamaged
	}
	return rows[0], c.end(), nil
}

// lastMagic returns the last place between from and before where a segment seems to start, or -1.
func (r *reader) lastMagic(from, before int64) int64 {
	const block = 64 << 10
	for end := before; end > from; end -= block {
		start := max(from, end-block)
		b, err := r.bytes(start, int(end-start)+len(wire.Magic)-1)
		if err != nil || !bytes.Contains(b, []byte(wire.Magic)) { // Contains is many times quicker than LastIndex
			continue
		}
		return start + int64(bytes.LastIndex(b, []byte(wire.Magic)))
	}
	return -1
}
