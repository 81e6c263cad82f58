// Package remote collects on one host and shows on another, over the user's own ssh.
//
// The client runs bootstrap.sh there, which starts "xtop serve". From then on both directions carry frames: a byte for
// the kind, four for the length, little-endian, and the payload. Down come the bytes of the recording; up go the screen's
// commands. Every other payload is JSON, and frames of unknown kinds are skipped. Nothing that the user typed, but for
// the host, is ever part of a command line.
package remote

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/internal/session/command"
	"xtop/recorder"
)

// Protocol changes only when two versions of xtop could no longer work together. bootstrap.sh repeats it.
const Protocol = "1"

// marker starts the lines that come before the frames. A login script may print others.
const marker = "xtop-remote "

type kind byte

// From the client.
const (
	kindStart kind = iota + 1 // a Request
	kindPing
	kindOrder // an order
	kindStop
)

// From the server.
const (
	kindStarted  kind = iota + 64 // a started
	kindData                      // bytes of the recording
	kindSkip                      // bytes are missing, and the next start a segment
	kindProgress                  // a progress
	kindReply                     // the outcome of an order, after the data that it caused
	kindEnded                     // an outcome, and the last frame
)

const (
	maxPayload = 1 << 20
	// dataPayload is small so that even a slow link is heard from often.
	dataPayload = 16 << 10
)

// beat is how often the client pings. Both sides count silence in beats, so one that was itself stopped or starved
// does not blame the other.
const beat = 250 * time.Millisecond

// A Request says what to collect.
type Request struct {
	Process  string   // a pid or a name
	Flags    []string // of collection, each --name=value
	Labels   []string
	Segments recorder.Segments
	Duration time.Duration // 0 for no limit
	// Live asks for data twice as often, and for the session to stay open after the job has ended.
	Live bool
}

// An order has one of its fields set, or none to have what is pending sent.
type order struct {
	Command      *command.Encoded `json:",omitempty"`
	BeginSegment bool             `json:",omitempty"`
}

type started struct {
	Name string
	PID  int
}

type progress struct {
	Now recorder.Time
	Counts
}

// Counts are those of the whole session.
type Counts struct{ Samples, Launches, Lost int64 }

// An outcome is an error, or success if it has no cause.
type outcome struct{ Cause, Remedy string }

func outcomeOf(err error) (o outcome) {
	if err != nil {
		o.Cause, o.Remedy = fault.Split(err)
	}
	return o
}

// printable makes the other side's text safe to print, and of a length to read.
func printable(text string) string {
	const most = 1000
	if len(text) > most {
		text = text[:most] + "…"
	}
	return format.Text(text)
}

type frame struct {
	kind    kind
	payload []byte
}

var errGarbled = errors.New("what came is not xtop's protocol")

func readFrame(r io.Reader) (frame, error) {
	var header [5]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return frame{}, err
	}
	length := binary.LittleEndian.Uint32(header[1:])
	if length > maxPayload {
		return frame{}, errGarbled
	}
	f := frame{kind(header[0]), make([]byte, length)}
	_, err := io.ReadFull(r, f.payload)
	return f, err
}

func (f frame) decode(into any) error {
	if json.Unmarshal(f.payload, into) != nil {
		return errGarbled
	}
	return nil
}

// A frameWriter is safe for concurrent use.
type frameWriter struct {
	mu sync.Mutex
	to io.Writer
}

func (w *frameWriter) bytes(k kind, payload []byte) error {
	if len(payload) > maxPayload {
		return fmt.Errorf("a message of %s is too long to send", format.Bytes(int64(len(payload))))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	_, err := w.to.Write(append(binary.LittleEndian.AppendUint32([]byte{byte(k)}, uint32(len(payload))), payload...))
	return err
}

func (w *frameWriter) value(k kind, v any) error {
	payload, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return w.bytes(k, payload)
}
