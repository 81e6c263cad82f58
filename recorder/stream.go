package recorder

import (
	"errors"
	"fmt"

	"xtop/recorder/internal/wire"
)

// A piece is a whole chunk of a recording's bytes. The first of a segment includes the preamble.
type piece struct {
	bytes []byte
	kind  wire.Kind
	until int64      // the end of its events, since the session's start
	begin wire.Begin // if its kind is KindBegin
}

// nextPiece checks the piece that b starts with. It returns wire.ErrShort if b does not hold all of it.
func nextPiece(b []byte) (p piece, err error) {
	start := 0
	if len(b) > 0 && b[0] == wire.Magic[0] {
		version, err := wire.ParsePreamble(b)
		if err != nil {
			return p, err
		}
		if version > wire.Version {
			return p, fmt.Errorf("of format %d, and this xtop reads %d", version, wire.Version)
		}
		start = wire.PreambleSize
	}
	header, err := wire.ParseHeader(b[start:])
	if err != nil {
		return p, err
	}
	end := start + header.Size + header.Length
	if end > len(b) {
		return p, wire.ErrShort
	}
	payload := b[start+header.Size : end]
	if !header.Matches(payload) || (header.Kind == wire.KindBegin) != (start > 0) {
		return p, wire.ErrDamaged
	}
	p = piece{bytes: b[:end], kind: header.Kind, until: header.Times.To}
	if p.kind == wire.KindBegin {
		var d wire.Decoder
		d.Reset(payload)
		rows := wire.Get[wire.Begin](&d, wire.TableBegin)
		if d.Failed() || len(rows) == 0 {
			return p, wire.ErrDamaged
		}
		p.begin, p.until = rows[0], rows[0].Start
	}
	return p, nil
}

// eachPiece visits the whole pieces of b, and returns the rest.
func eachPiece(b []byte, visit func(piece) error) (rest []byte, err error) {
	for len(b) > 0 {
		p, err := nextPiece(b)
		if errors.Is(err, wire.ErrShort) {
			break
		}
		if err != nil {
			return b, fmt.Errorf("the recording is %w", err)
		}
		if err := visit(p); err != nil {
			return b, err
		}
		b = b[len(p.bytes):]
	}
	return b, nil
}

// endMark returns the chunk that finishes a file, at a time since the session's start.
func endMark(since int64) []byte {
	var e wire.Encoder
	times := wire.Range{From: since, To: since}
	wire.Put(&e, wire.TableRange, []wire.Range{times})
	return e.AppendChunk(nil, wire.KindEnd, times)
}
