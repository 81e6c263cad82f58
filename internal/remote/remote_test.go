package remote

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"xtop/internal/fault"
	"xtop/internal/session/command"
	"xtop/recorder"
	"xtop/recorder/query"
)

// A scripted session has a real recording, and notes the commands that it gets.
type scripted struct {
	writer *recorder.Writer
	mu     sync.Mutex
	log    []string
}

func (s *scripted) Writer() *recorder.Writer            { return s.writer }
func (s *scripted) PID() int                            { return 7 }
func (s *scripted) After(time.Duration) <-chan struct{} { return nil }
func (s *scripted) Idle() error                         { return nil }
func (s *scripted) Done() <-chan struct{}               { return nil }
func (s *scripted) Close() error                        { s.note("Close"); return s.writer.Close() }

func (s *scripted) Do(c command.Command) error {
	if timed, ok := c.(command.TimeFunction); ok {
		return fault.New("Try: sudo xtop attach 7", "no function %s", timed.Name)
	}
	s.note(strings.TrimPrefix(fmt.Sprintf("%T", c), "command."))
	return nil
}

func (s *scripted) note(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.log = append(s.log, text)
}

func (s *scripted) history() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.log, " ")
}

func (s *scripted) sample(name string) {
	s.writer.Emit(&recorder.Sample{PID: 7, TID: 7, Stack: recorder.Stack{Frames: []recorder.Frame{{Symbol: &recorder.Symbol{Name: name}}}}})
}

// A rig is a client and a server, on a link that the test can silence.
type rig struct {
	*Link
	session *scripted
	replica *recorder.Replica
	dir     string
	silent  atomic.Bool
}

// lossy drops what is written while the link is silent, which is only pings.
type lossy struct {
	io.Writer
	silent *atomic.Bool
}

func (w lossy) Write(b []byte) (int, error) {
	if w.silent.Load() {
		return len(b), nil
	}
	return w.Writer.Write(b)
}

// held stops reading while the link is silent.
type held struct {
	io.Reader
	silent, closed *atomic.Bool
}

func (r held) Read(b []byte) (int, error) {
	for r.silent.Load() && !r.closed.Load() {
		time.Sleep(beat)
	}
	return r.Reader.Read(b)
}

func newRig(t *testing.T, maxSize int64) *rig {
	r := &rig{dir: t.TempDir(), session: &scripted{}}
	serverIn, up := io.Pipe()
	down, serverOut := io.Pipe()
	served := make(chan error, 1)
	go func() {
		served <- Serve(context.Background(), serverIn, serverOut, func(_ context.Context, request Request) (_ Session, _ string, err error) {
			r.session.writer, err = recorder.Create(filepath.Join(r.dir, "there"), recorder.Options{Host: "node", MaxSize: maxSize})
			return r.session, request.Process, err
		})
	}()
	var closed atomic.Bool
	reader := bufio.NewReader(held{down, &r.silent, &closed})
	if _, err := reader.Discard(len("\n" + marker + "ready\n")); err != nil {
		t.Fatal(err)
	}
	var err error
	r.Link, err = open(Config{Host: "node", Request: Request{Process: "train\x1b[2J"}}, reader, lossy{up, &r.silent}, func() string {
		closed.Store(true)
		_, _ = up.Close(), down.Close()
		return ""
	})
	if err != nil || r.Name != `train\x1b[2J` {
		t.Fatalf("%+v, %v", r.Link, err)
	}
	file, _ := os.Create(filepath.Join(r.dir, "here"))
	r.replica = recorder.NewReplica(file, recorder.Options{})
	r.Receive(r.replica)
	t.Cleanup(func() {
		_ = r.Close(context.Background())
		if err := errors.Join(<-served, r.replica.Close()); err != nil {
			t.Error(err)
		}
		time.Sleep(time.Minute) // for the last timers
	})
	return r
}

func (r *rig) overview(t *testing.T, name string) query.Overview {
	s, err := query.Open(filepath.Join(r.dir, name))
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close() //nolint:errcheck // only read
	return s.Overview()
}

func TestCommandsGoThereAndFilesStayHere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		synctest.Wait() // for the first segment, which the mirror must not get
		for _, c := range []command.Command{
			command.Record{Path: filepath.Join(r.dir, "mirror")}, command.SetGPUDetail{Full: true},
			command.StopRecording{}, command.Save{Path: filepath.Join(r.dir, "saved")},
		} {
			r.session.sample("work")
			if err := r.Do(c); err != nil {
				t.Fatal(err)
			}
		}
		err := r.Do(command.TimeFunction{Name: "a\nb"})
		if want := `on node: no function a\nb. Try: logging in as root, or as the process's owner`; err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
		r.session.sample("work")
		if err := r.Close(t.Context()); err != nil || r.session.history() != "SetGPUDetail Close" || r.Counts().Samples != 5 {
			t.Errorf("%v after %s, with %+v", err, r.session.history(), r.Counts())
		}
		for name, want := range map[string]int64{"mirror": 2, "saved": 4, "here": 5} {
			if o := r.overview(t, name); o.Samples != want || o.Truncated {
				t.Errorf("%s: %d samples, want %d; truncated: %t", name, o.Samples, want, o.Truncated)
			}
		}
	})
}

func TestASilentLinkDetachesUntilItComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0)
		tail, _ := r.replica.Tail()
		defer tail.Close() //nolint:errcheck // only read
		time.Sleep(time.Minute + time.Millisecond)
		r.silent.Store(true)
		if time.Sleep(2 * time.Second); r.session.history() != "Suspend" {
			t.Errorf("after two seconds: %q", r.session.history())
		}
		if time.Sleep(10 * time.Second); !strings.Contains(fmt.Sprint(tail.Sync().Err), "nothing has come from node") {
			t.Errorf("the screen is told %v", tail.Sync().Err)
		}
		r.silent.Store(false)
		if time.Sleep(time.Second); r.session.history() != "Suspend Resume" || tail.Sync().Err != nil {
			t.Errorf("afterwards: %q, %v", r.session.history(), tail.Sync().Err)
		}

		r.session.sample("work")
		time.Sleep(time.Second)
		r.silent.Store(true)
		<-r.Done()
		if err := r.Close(t.Context()); !errors.Is(err, ErrDropped) || !errors.Is(tail.Sync().Err, ErrDropped) {
			t.Errorf("in the end: %v", err)
		}
		if err := r.Do(command.Save{Path: filepath.Join(r.dir, "saved")}); err != nil || r.overview(t, "saved").Samples != 1 {
			t.Errorf("what had arrived was not saved: %v", err)
		}
	})
}

func TestASlowLinkSkipsAheadAndSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 64<<10)
		time.Sleep(time.Second)
		r.silent.Store(true)
		random := rand.New(rand.NewPCG(1, 2))
		for range 40 {
			r.session.sample(fmt.Sprint(random.Perm(3000)))
			time.Sleep(time.Second)
		}
		r.silent.Store(false)
		time.Sleep(2 * time.Second)
		err := r.Close(t.Context())
		if o := r.overview(t, "here"); err != nil || o.Lost == 0 || o.Losses[0].Probe != "ssh" || o.Samples == 0 || o.Samples >= 40 || o.Damaged {
			t.Errorf("%v; %+v", err, o)
		}
	})
}

func TestTargets(t *testing.T) {
	for text, want := range map[string]Target{
		"node7:48213": {"node7", "48213"}, "me@corp@gpu-1.example:train.py": {"me@corp@gpu-1.example", "train.py"},
		"root@[::1]:12": {"root@::1", "12"}, "n:a b;$(c)": {"n", "a b;$(c)"}, "n:/sys/fs/cgroup/a:b": {"n", "/sys/fs/cgroup/a:b"},
		"48213": {}, "nginx: worker": {}, "node:": {}, ":1": {}, "-oProxyCommand=x:1": {}, "-a@n:1": {}, "a@-n:1": {}, "a;b:1": {}, "$(a):1": {},
		"/sys/fs/cgroup/a:b": {}, "std::thread": {}, "n:1\n": {},
	} {
		if got, ok := ParseTarget(text); got != want || ok != (want != Target{}) {
			t.Errorf("%q: got %+v, want %+v", text, got, want)
		}
	}
}

func FuzzClient(f *testing.F) {
	var stream bytes.Buffer
	w := frameWriter{to: &stream}
	_ = errors.Join(w.value(kindStarted, started{"a", 7}), w.bytes(kindData, []byte("\x89XTOP")), w.bytes(kindSkip, nil),
		w.value(kindProgress, progress{}), w.value(kindReply, outcome{}), w.value(kindEnded, outcome{"\x1b[2J", "\n"}))
	f.Add(stream.Bytes())
	f.Add([]byte("Welcome to the cluster\n"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		l, err := open(Config{Host: "node"}, bytes.NewReader(stream), io.Discard, func() string { return "" })
		text := ""
		if err == nil {
			null, _ := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
			replica := recorder.NewReplica(null, recorder.Options{})
			defer replica.Close() //nolint:errcheck // its error is the link's
			l.Receive(replica)
			text, err = l.Name, l.Close(t.Context())
		}
		if text += fmt.Sprint(err); strings.ContainsAny(text, "\x1b\n\r\a") {
			t.Errorf("%q would steer a terminal", text)
		}
	})
}
