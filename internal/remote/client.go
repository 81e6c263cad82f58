package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/internal/session/command"
	"xtop/recorder"
)

// How many beats of silence the client bears.
const (
	worryAfter  = int(5 * time.Second / beat)
	giveUpAfter = int(time.Minute / beat)
)

// ErrDropped is the cause of a link that ended before the session did.
var ErrDropped = errors.New("dropped")

// Config describes a link.
type Config struct {
	Host    string
	Binary  string // to send if neither the host's own xtop nor this one will do
	Request Request
	// Tell gets what ssh says while it connects, and news of a copy. Its prompts go straight to the terminal.
	Tell func(line string)
}

// A Link is a session on another host.
type Link struct {
	Name string // of the target
	PID  int

	host    string
	up      frameWriter
	down    io.Reader
	hangUp  func() (reason string) // ends reads and writes
	replica atomic.Pointer[recorder.Replica]
	counts  atomic.Pointer[Counts]

	heard, stopping atomic.Bool
	replies         chan outcome
	end             sync.Once
	done            chan struct{}
	err             error // set before done is closed
}

// Dial connects, and returns once the session has started there. ctx ends only the wait for that.
func Dial(ctx context.Context, c Config) (*Link, error) {
	s, err := startSSH(c.Host, c.Tell)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, s.kill)()
	var l *Link
	if err = s.boot(c.Binary, c.Tell); err == nil {
		l, err = open(c, s.reader, s.up, func() string { s.close(); return s.stderr.reason() })
	}
	if err != nil {
		s.close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	return l, nil
}

func open(c Config, down io.Reader, up io.Writer, hangUp func() string) (*Link, error) {
	l := &Link{host: c.Host, up: frameWriter{to: up}, down: down, hangUp: hangUp, replies: make(chan outcome, 1), done: make(chan struct{})}
	l.counts.Store(&Counts{})
	_ = l.up.value(kindStart, c.Request) // if that failed, so will reading
	go l.ping()
	go l.watch()
	for {
		f, err := readFrame(down)
		if err == nil && f.kind == kindStarted {
			var s started
			if err = f.decode(&s); err == nil {
				l.Name, l.PID = printable(s.Name), s.PID
				return l, nil
			}
		}
		if err != nil || f.kind == kindEnded {
			l.finish(cmp.Or(l.endedBy(f, err), l.dropped("")))
			return nil, l.err
		}
	}
}

func (l *Link) ping() {
	for l.awaitBeat() {
		_ = l.up.bytes(kindPing, nil) // as above
	}
}

func (l *Link) awaitBeat() bool {
	select {
	case <-l.done:
		return false
	case <-time.After(beat):
		return true
	}
}

// watch notices a link that has gone silent without closing.
func (l *Link) watch() {
	for silent := 0; l.awaitBeat(); silent++ {
		replica := l.replica.Load()
		if l.heard.Swap(false) {
			silent = 0
		}
		switch since := format.Duration((time.Duration(silent) * beat).Truncate(time.Second)); {
		case silent >= giveUpAfter || silent >= 2*worryAfter && l.stopping.Load():
			l.finish(l.dropped(": nothing came for " + since))
		case replica == nil:
		case silent >= worryAfter:
			l.stall(fault.New("It goes on if the link comes back.", "nothing has come from %s for %s", l.host, since))
		default:
			l.stall(nil)
		}
	}
}

// stall sets the reason that the screen shows, but never in place of the link's end.
func (l *Link) stall(reason error) {
	replica := l.replica.Load()
	replica.Stall(reason)
	select {
	case <-l.done:
		replica.Stall(l.err)
	default:
	}
}

// Receive starts filling replica, which the caller closes after the link.
func (l *Link) Receive(replica *recorder.Replica) {
	l.replica.Store(replica)
	go func() {
		for {
			f, err := readFrame(l.down)
			l.heard.Store(true)
			if err != nil || f.kind == kindEnded {
				l.finish(l.endedBy(f, err))
				return
			}
			if err := l.take(f, replica); err != nil {
				l.finish(l.refused(err))
				return
			}
		}
	}()
}

func (l *Link) take(f frame, replica *recorder.Replica) (err error) {
	switch f.kind {
	case kindData:
		_, err = replica.Write(f.payload)
	case kindSkip:
		replica.Skip()
	case kindProgress:
		var p progress
		err = f.decode(&p)
		replica.Advance(p.Now)
		l.counts.Store(&p.Counts)
	case kindReply:
		var o outcome
		err = f.decode(&o)
		select {
		case l.replies <- o:
		default: // nothing was asked
		}
	}
	return err
}

// endedBy explains a last frame, or the failure to read one.
func (l *Link) endedBy(f frame, err error) error {
	var o outcome
	if err == nil {
		err = f.decode(&o)
	}
	switch {
	case err == nil:
		return l.errorOf(o)
	case errors.Is(err, errGarbled):
		return l.refused(err)
	}
	return l.dropped(l.hangUp())
}

func (l *Link) dropped(reason string) error {
	return fault.New("The process there runs on, and what had arrived is kept", "the link to %s %w%s", l.host, ErrDropped, reason)
}

func (l *Link) refused(err error) error {
	if _, local := errors.AsType[*fault.Error](err); local {
		return err
	}
	return fault.New("Check that its xtop is of this version, and that nothing else there prints to ssh", "cannot use what %s sent: %w", l.host, err)
}

var sudoAdvice = regexp.MustCompile(`sudo xtop \w+ \d+`)

func (l *Link) errorOf(o outcome) error {
	if o.Cause == "" {
		return nil
	}
	cause := fmt.Errorf("on %s: %s", l.host, printable(o.Cause))
	if o.Remedy == "" {
		return cause
	}
	return &fault.Error{Cause: cause, Remedy: Advice(printable(o.Remedy))}
}

// Advice fits a remedy of the other side's to someone who came over ssh.
func Advice(remedy string) string {
	return sudoAdvice.ReplaceAllLiteralString(remedy, "logging in as root, or as the process's owner")
}

func (l *Link) finish(err error) {
	l.end.Do(func() {
		l.err = err
		l.hangUp()
		close(l.done)
		if replica := l.replica.Load(); replica != nil {
			replica.Stall(err)
		}
	})
}

// Done is closed once the session there has ended, or the link has.
func (l *Link) Done() <-chan struct{} { return l.done }

// Counts returns the latest that have come.
func (l *Link) Counts() Counts { return *l.counts.Load() }

// Do carries out a view's command, one at a time. Files are written here, and all else is done there.
func (l *Link) Do(c command.Command) error {
	replica := l.replica.Load()
	switch c := c.(type) {
	case command.Save:
		_ = l.ask(order{}) // what has arrived is worth saving, whatever has become of the link
		return replica.SaveAs(c.Path)
	case command.Record:
		if err := replica.Mirror(c.Path); err != nil {
			return err
		}
		err := l.ask(order{BeginSegment: true})
		if err != nil {
			_ = replica.StopMirror()
		}
		return err
	case command.StopRecording:
		_ = l.ask(order{}) // likewise
		return replica.StopMirror()
	}
	encoded, err := command.Encode(c)
	if err == nil {
		err = l.ask(order{Command: &encoded})
	}
	if errors.Is(err, ErrDropped) && (encoded.Name == "Suspend" || encoded.Name == "Resume") {
		return nil // the other side has detached by itself
	}
	return err
}

func (l *Link) ask(o order) error {
	select {
	case <-l.replies: // to nothing that we asked
	default:
	}
	_ = l.up.value(kindOrder, o) // if that failed, the link is about to end
	select {
	case reply := <-l.replies:
		return l.errorOf(reply)
	case <-l.done:
		return cmp.Or(l.err, l.dropped(""))
	}
}

// Stop has the other side detach, and returns at once. Done is closed when the last data has come.
func (l *Link) Stop() {
	l.stopping.Store(true)
	go func() { _ = l.up.bytes(kindStop, nil) }()
}

// Close stops, waits for the last data until ctx ends, and returns what ended the link, or nil if the session did.
func (l *Link) Close(ctx context.Context) error {
	l.Stop()
	select {
	case <-l.done:
	case <-ctx.Done():
		l.finish(l.dropped(": xtop did not wait for the last data"))
	}
	return l.err
}
