package foreign

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"xtop/internal/fault"
)

// headSize is how much of a file decides its format.
const headSize = 64 << 10

// A compressed file may grow to freeExpansion bytes, and beyond that to maxExpansion times what has been read of it.
// Profiles shrink 5 to 100 times.
const (
	freeExpansion = 8 << 20
	maxExpansion  = 200
	maxWindow     = 128 << 20 // that of zstd --long
	// pprof's own gzip may be inside another.
	maxLayers = 2
)

var errBomb = errors.New("expands too much")

// An input undoes a file's compression and its encoding.
type input struct {
	packed, plain int64 // bytes read so far
	err           error
	decoders      []*zstd.Decoder
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(b []byte) (int, error) { return f(b) }

func (in *input) open(source io.Reader) (*bufio.Reader, error) {
	r := in.buffer(source, &in.packed)
	for layer := 0; ; layer++ {
		magic, _ := r.Peek(4)
		var unpacked io.Reader
		var err error
		switch {
		case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
			unpacked, err = gzip.NewReader(r)
		case string(magic) == "\x28\xb5\x2f\xfd", string(magic) == "\x50\x2a\x4d\x18": // pzstd starts with a frame to skip
			var d *zstd.Decoder
			if d, err = zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow)); err == nil {
				unpacked, in.decoders = d, append(in.decoders, d)
			}
		default:
			return in.buffer(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), &in.plain), nil
		}
		if layer == maxLayers {
			err = errBomb
		}
		if in.err = err; err != nil {
			return nil, err
		}
		r = in.buffer(unpacked, new(int64))
	}
}

// buffer counts what is read from r, limits it, and keeps the first failure.
func (in *input) buffer(r io.Reader, count *int64) *bufio.Reader {
	return bufio.NewReaderSize(readerFunc(func(b []byte) (int, error) {
		if in.err != nil {
			return 0, in.err
		}
		n, err := r.Read(b)
		if *count += int64(n); *count > freeExpansion+maxExpansion*in.packed {
			err = errBomb
		}
		if err != nil && err != io.EOF && in.err == nil {
			in.err = err
		}
		return n, err
	}), headSize)
}

func (in *input) close() {
	for _, d := range in.decoders {
		d.Close()
	}
}

func (in *input) failure(name string) error {
	failed, reading := errors.AsType[*fs.PathError](in.err)
	switch {
	case in.err == nil:
		return nil
	case reading:
		return fault.New("Check the disk that it is on.", "cannot read %s: %w", name, failed.Err)
	case errors.Is(in.err, errBomb), errors.Is(in.err, zstd.ErrWindowSizeExceeded), errors.Is(in.err, zstd.ErrDecoderSizeExceeded):
		return fault.New("If you trust it, decompress it first.", "%s is compressed past the limits: %d times its size, a window of %d MiB, %d layers",
			name, maxExpansion, maxWindow>>20, maxLayers)
	}
	return fault.New("Copy or write it again.", "%s is cut short or damaged: %w", name, in.err)
}
