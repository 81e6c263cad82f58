package remote

import (
	"bufio"
	"bytes"
	_ "embed" // for bootstrap.sh
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"xtop/internal/fault"
	"xtop/internal/format"
)

//go:embed bootstrap.sh
var bootstrap string

// maxChatter bounds what a login script may print before the frames begin.
const maxChatter = 1 << 20

// An ssh is a running ssh, whose remote command is bootstrap.sh.
type ssh struct {
	host    string
	process *os.Process
	up      io.WriteCloser
	down    *os.File
	reader  *bufio.Reader // of down
	stderr  *lastLine
	ended   chan struct{}
}

func startSSH(host string, tell func(string)) (*ssh, error) {
	path, err := exec.LookPath("ssh")
	if err != nil {
		return nil, fault.New("Install OpenSSH's client", "cannot reach %s: there is no ssh on PATH", host)
	}
	// ssh shares the terminal, for its prompts, and so would get Ctrl-C and hang-ups before the last data had come.
	cmd := deafCommand(path,
		"-T", "-x", "-o", "ClearAllForwardings=yes", "-o", "RemoteCommand=none", "--", host,
		// This means the same to sh, bash, zsh and csh, whichever is the login shell.
		fmt.Sprintf(`exec sh -c 'eval "$(head -c %d)"'`, len(bootstrap)))
	s := &ssh{host: host, stderr: &lastLine{tell: tell}, ended: make(chan struct{})}
	cmd.Stderr, cmd.WaitDelay = s.stderr, 200*time.Millisecond // a ControlPersist master may keep stderr open
	if s.up, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	down, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	cmd.Stdout, s.down, s.reader = theirs, down, bufio.NewReader(down)
	if err := cmd.Start(); err != nil {
		down.Close()
		return nil, fault.New("Check that ssh runs", "cannot start ssh: %w", err)
	}
	s.process = cmd.Process
	go func() {
		defer close(s.ended)
		_ = cmd.Wait() // its last words say more than its status
	}()
	return s, nil
}

// boot follows bootstrap.sh until the server is ready for frames.
func (s *ssh) boot(binary string, tell func(string)) (err error) {
	_, _ = io.WriteString(s.up, bootstrap) // if ssh has ended, reading says why
	var p *program
	for budget := maxChatter; ; {
		word, rest, err := s.readLine(&budget)
		switch {
		case err != nil:
			return err
		case word == "ready":
			s.stderr.hush()
			return nil
		case word == "failed":
			return fault.New("Install xtop there", "cannot copy xtop to %s: %s", s.host, rest)
		case word == "needs" && p == nil:
			if p, err = chooseProgram(s.host, rest, selfPath(), binary); err != nil {
				return err
			}
			defer p.Close()
			fmt.Fprintln(s.up, p.size, p.sum)
		case word == "send" && p != nil:
			tell(fmt.Sprintf("copying xtop (%s) to %s", format.Bytes(p.size), s.host))
			_, _ = io.Copy(s.up, io.NewSectionReader(p, 0, p.size)) // likewise
		}
	}
}

func selfPath() string {
	const running = "/proc/self/exe" // still there if the file has been replaced
	if _, err := os.Stat(running); err == nil {
		return running
	}
	path, _ := os.Executable()
	return path
}

// readLine returns the next line that has the marker.
func (s *ssh) readLine(budget *int) (word, rest string, err error) {
	for *budget > 0 {
		line, err := s.reader.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			s.close()
			return "", "", fault.New("Check that this works: ssh "+s.host+" true", "cannot start xtop on %s%s", s.host, s.stderr.reason())
		}
		*budget -= len(line)
		if text, ok := strings.CutPrefix(string(line), marker); ok {
			word, rest, _ = strings.Cut(strings.TrimSpace(text), " ")
			return word, printable(rest), nil
		}
	}
	return "", "", fault.New("Keep its login scripts quiet when there is no terminal", "%s prints without end", s.host)
}

// close gives ssh a moment to end by itself.
func (s *ssh) close() {
	s.up.Close()
	select {
	case <-s.ended:
	case <-time.After(2 * time.Second):
	}
	s.kill()
}

// kill ends ssh, and any read from it. SIGTERM lets it put back a terminal that it has changed for a prompt.
func (s *ssh) kill() {
	_ = s.process.Signal(syscall.SIGTERM) // it may have ended
	select {
	case <-s.ended:
	case <-time.After(time.Second):
		_ = s.process.Kill()
		<-s.ended
	}
	s.down.Close()
}

// A lastLine takes ssh's standard error, which includes the remote's.
type lastLine struct {
	mu      sync.Mutex
	tell    func(string) // nil once the screen may have begun
	partial []byte
	last    string
}

func (l *lastLine) Write(b []byte) (int, error) {
	const longest = 4096
	l.mu.Lock()
	defer l.mu.Unlock()
	for piece := range bytes.Lines(b) {
		if l.partial = append(l.partial, piece...); piece[len(piece)-1] != '\n' && len(l.partial) < longest {
			continue
		}
		if line := printable(string(bytes.TrimSpace(l.partial))); line != "" {
			if l.last = line; l.tell != nil {
				l.tell(line)
			}
		}
		l.partial = l.partial[:0]
	}
	return len(b), nil
}

// hush also forgets the greetings, which would explain no later failure.
func (l *lastLine) hush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tell, l.last = nil, ""
}

// reason returns the last line, to follow a message.
func (l *lastLine) reason() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.last == "" {
		return ""
	}
	return ": " + strings.TrimSuffix(l.last, ".")
}
