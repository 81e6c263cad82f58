package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"xtop/internal/fault"
	"xtop/internal/session/command"
	"xtop/recorder"
)

// How many beats of silence the server bears. A link can die without closing, and the target must not pay for that.
const (
	detachAfter = int(2*time.Second/beat) - 1
	leaveAfter  = int(10 * time.Minute / beat)
	// leaveSuspendedAfter holds when the client said that it would stop.
	leaveSuspendedAfter = int(24 * time.Hour / beat)
)

// How often data is sent. The longer is just under the recorder's own period, so that chunks keep their size.
const (
	sendLiveEvery = 400 * time.Millisecond
	sendEvery     = 800 * time.Millisecond
)

// A Session is what the server needs of a session.Session.
type Session interface {
	Writer() *recorder.Writer
	Do(command.Command) error
	PID() int
	After(time.Duration) <-chan struct{}
	Idle() error
	Done() <-chan struct{}
	Close() error
}

// A Starter starts the session that a client asks for, and returns it with the target's name.
type Starter func(context.Context, Request) (Session, string, error)

type server struct {
	out     frameWriter
	heard   atomic.Bool
	frames  chan frame // closed when the client has gone
	replies chan outcome

	session Session
	silent  int  // in beats
	paused  bool // for the silence
	asleep  bool // at the client's word
}

// Serve is the other end of a Link. It returns, detached, when the session has ended or the client has gone.
func Serve(ctx context.Context, in io.Reader, out io.Writer, start Starter) error {
	if _, err := fmt.Fprintf(out, "\n%sready\n", marker); err != nil {
		return err
	}
	s := &server{out: frameWriter{to: out}, frames: make(chan frame, 4), replies: make(chan outcome, 4)}
	go s.read(in)
	var request Request
	select {
	case f := <-s.frames:
		if f.kind != kindStart || f.decode(&request) != nil {
			return errGarbled
		}
	case <-time.After(time.Duration(leaveAfter) * beat):
		return errors.New("no request came")
	case <-ctx.Done():
		return nil
	}

	var name string
	var err error
	if s.session, name, err = start(ctx, request); err != nil {
		return s.out.value(kindEnded, outcomeOf(err))
	}
	tail, err := s.session.Writer().Tail()
	if err != nil {
		return s.out.value(kindEnded, outcomeOf(cmp.Or(s.session.Close(), err)))
	}
	last, sent := make(chan outcome, 1), make(chan struct{})
	go func() {
		defer close(sent)
		defer tail.Close() //nolint:errcheck // only read
		if s.out.value(kindStarted, started{name, s.session.PID()}) == nil {
			s.send(tail, request.Live, last)
		}
	}()
	err = s.run(ctx, request, sent)
	last <- outcomeOf(cmp.Or(s.session.Close(), err))
	s.await(sent)
	return nil
}

func (s *server) read(in io.Reader) {
	defer close(s.frames)
	for {
		f, err := readFrame(in)
		if err != nil {
			return
		}
		if s.heard.Store(true); f.kind != kindPing {
			s.frames <- f
		}
	}
}

// run obeys the client until there is a reason to detach. It never writes, for a stalled link would hold it up.
func (s *server) run(ctx context.Context, r Request, sent <-chan struct{}) error {
	var jobEnded, timeUp <-chan struct{}
	if !r.Live {
		jobEnded = s.session.Done()
	}
	if r.Duration > 0 {
		timeUp = s.session.After(r.Duration)
	}
	beats := time.NewTicker(beat)
	defer beats.Stop()
	for {
		select {
		case f, open := <-s.frames:
			if !open || f.kind == kindStop {
				return nil
			}
			if f.kind == kindOrder {
				select {
				case s.replies <- outcomeOf(s.obey(f)):
				default: // a client waits for each reply
				}
			}
		case <-beats.C:
			if err := s.check(r.Live); err != nil {
				return err
			}
		case <-ctx.Done():
			return fmt.Errorf("xtop was stopped by a %w", context.Cause(ctx))
		case <-jobEnded:
			return s.session.Idle()
		case <-timeUp:
			return s.session.Idle()
		case <-sent:
			return nil
		}
	}
}

func (s *server) obey(f frame) error {
	var o order
	switch err := f.decode(&o); {
	case err != nil:
		return err
	case o.BeginSegment:
		return s.session.Writer().BeginSegment()
	case o.Command == nil:
		return s.session.Writer().Flush()
	}
	c, err := o.Command.Decode()
	if err != nil {
		return fault.New("Upgrade it.", "%w", err)
	}
	switch c.(type) {
	case command.Save, command.Record, command.StopRecording:
		return errors.New("files are written on the client's side")
	case command.Suspend:
		s.asleep = true
	case command.Resume:
		s.asleep, s.paused = false, false
	}
	return s.session.Do(c)
}

func (s *server) countSilence() {
	if s.silent++; s.heard.Swap(false) {
		s.silent = 0
	}
}

// check detaches while the client is silent, and returns any reason to give up.
func (s *server) check(live bool) error {
	s.countSilence()
	switch {
	case s.silent >= leaveSuspendedAfter || s.silent >= leaveAfter && !s.asleep:
		return errors.New("the client was silent for too long")
	case s.asleep:
	case s.silent >= detachAfter && !s.paused:
		s.paused = true
		s.session.Writer().Emit(&recorder.Notice{Probe: "ssh", Text: "The link went silent, so xtop detached until it came back."})
		_ = s.session.Do(command.Suspend{}) // its error is the writer's
	case s.silent == 0 && s.paused:
		s.paused = false
		_ = s.session.Do(command.Resume{}) // cannot fail
	}
	if err := s.session.Writer().Err(); err != nil || live {
		return err
	}
	return s.session.Idle()
}

// await waits for the last data to go, as long as the client is there to take it.
func (s *server) await(sent <-chan struct{}) {
	for s.silent < leaveAfter {
		select {
		case <-sent:
			return
		case _, open := <-s.frames:
			if !open {
				return
			}
		case <-time.After(beat):
			s.countSilence()
		}
	}
}

// send copies the recording to the client as it grows. The recording is the buffer of a slow link.
func (s *server) send(tail *recorder.Tail, live bool, last <-chan outcome) {
	period := sendEvery
	if live {
		period = sendLiveEvery
	}
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	var offset int64
	for err := s.catchUp(tail, &offset); err == nil; {
		select {
		case <-ticker.C:
			err = s.catchUp(tail, &offset)
		case reply := <-s.replies:
			err = cmp.Or(s.catchUp(tail, &offset), s.out.value(kindReply, reply))
		case end := <-last:
			_ = cmp.Or(s.catchUp(tail, &offset), s.out.value(kindEnded, end)) // there is nobody else to tell
			return
		}
	}
}

func (s *server) catchUp(tail *recorder.Tail, offset *int64) error {
	writer, buffer := s.session.Writer(), make([]byte, dataPayload)
	for at := tail.Sync(); ; {
		if *offset < at.First {
			writer.Emit(&recorder.Loss{Probe: "ssh", Reason: "gaps, where the link was too slow", Count: 1})
			*offset = at.First
			if err := s.out.bytes(kindSkip, nil); err != nil {
				return err
			}
		}
		if *offset >= at.End {
			p := progress{Now: at.Now}
			p.Samples, p.Launches, p.Lost = writer.Counts()
			return s.out.value(kindProgress, p)
		}
		n, err := tail.ReadAt(buffer[:min(dataPayload, at.End-*offset)], *offset)
		if errors.Is(err, recorder.ErrTrimmed) {
			at = tail.Sync()
			continue
		}
		if err == nil {
			err = s.out.bytes(kindData, buffer[:n])
		}
		if err != nil {
			return err
		}
		*offset += int64(n)
	}
}
