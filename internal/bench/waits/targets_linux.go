package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"xtop/internal/bench/measure"
)

// Progress is the work that a target has done, and the time that it had for it.
type progress struct {
	work float64
	time time.Duration
}

// A subject is a running target.
type subject struct {
	pid  int
	read func() (progress, error)
	stop func()
	twin *subject // may be nil
}

// answering starts a program that answers a line with its work and its nanoseconds.
func answering(cmd *exec.Cmd) (*subject, error) {
	p, err := measure.Start(cmd)
	if err != nil {
		return nil, err
	}
	return &subject{pid: p.PID, stop: p.Kill, read: func() (now progress, err error) {
		answer, err := p.Ask("")
		if err == nil {
			_, err = fmt.Sscan(answer, &now.work, &now.time)
		}
		return now, err
	}}, nil
}

// pair starts two threads that wake each other, with rounds of arithmetic between.
func (c *comparison) pair(rounds int) (*subject, error) {
	program, err := c.compile("switches")
	if err != nil {
		return nil, err
	}
	return answering(exec.Command("taskset", "-c", "0", program, "pair", strconv.Itoa(rounds)))
}

// switcher is a pair whose work is tuned to 200,000 turns a second.
func (c *comparison) switcher() (*subject, error) {
	const turn = 5 * time.Microsecond
	rounds := 2000.0
	for try := 0; try < 5 && c.work == 0; try++ {
		s, err := c.pair(int(rounds))
		if err != nil {
			return nil, err
		}
		cost, err := s.cost(100 * time.Millisecond)
		if s.stop(); err != nil {
			return nil, err
		}
		rounds *= float64(turn) / cost.direct
	}
	c.work = cmp.Or(c.work, int(rounds))
	return c.pair(c.work)
}

func (c *comparison) idlePython() (*subject, error) {
	return answering(exec.Command("taskset", "-c", "0", c.python, "testdata/waits/idle_threads.py"))
}

// redis starts a server of its own on the loopback interface, and keeps it busy.
func (c *comparison) redis() (*subject, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	address := listener.Addr().String()
	host, port, err := net.SplitHostPort(address)
	if err := errors.Join(err, listener.Close()); err != nil {
		return nil, err
	}
	server, err := measure.Launch(exec.Command("taskset", "-c", "0", "redis-server", "--bind", host, "--port", port, "--save", "", "--dir", c.dir))
	if err != nil {
		return nil, err
	}
	// Nothing connects before the port is known to be this server's.
	for line := ""; err == nil && !strings.Contains(line, "Ready to accept connections"); {
		line, err = server.Line()
	}
	var conn net.Conn
	if err == nil {
		conn, err = net.Dial("tcp", address)
	}
	// One command at a time keeps the mix the same in every window.
	load := exec.Command("taskset", "-c", "1", "redis-benchmark", "-h", host, "-p", port, "-t", "set", "-r", "100000", "-n", "2000000000", "-c", "20")
	load.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err == nil {
		err = load.Start()
	}
	if err != nil {
		server.Kill()
		return nil, err
	}
	return &subject{
		pid:  server.PID,
		read: func() (progress, error) { return redisProgress(conn, server.PID) },
		stop: func() {
			_ = errors.Join(conn.Close(), load.Process.Kill(), load.Wait()) // it ends by the signal
			server.Kill()
		},
	}, nil
}

func redisProgress(conn net.Conn, pid int) (now progress, err error) {
	var size int
	reply := bufio.NewReader(conn)
	if _, err := io.WriteString(conn, "INFO stats\r\n"); err != nil {
		return now, err
	}
	if _, err := fmt.Fscanf(reply, "$%d\r\n", &size); err != nil {
		return now, err
	}
	text := make([]byte, size+2)
	if _, err := io.ReadFull(reply, text); err != nil {
		return now, err
	}
	counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", pid))
	if err != nil {
		return now, err
	}
	_, commands, _ := strings.Cut(string(text), "total_commands_processed:")
	_, err = fmt.Sscan(strings.Fields(commands + " none")[0]+" "+string(counters), &now.work, &now.time)
	return now, err
}

// A cost is that of a unit of work: in nanoseconds, and over the twin's.
type cost struct{ direct, relative float64 }

// cost measures the next window.
func (s *subject) cost(window time.Duration) (cost, error) {
	twin := cmp.Or(s.twin, s)
	var readings [4]progress
	for i, from := range []*subject{s, twin, s, twin} {
		if i == 2 {
			time.Sleep(window)
		}
		var err error
		if readings[i], err = from.read(); err != nil {
			return cost{}, err
		}
	}
	each := func(before, after progress) float64 {
		return float64(after.time-before.time) / (after.work - before.work)
	}
	own := each(readings[0], readings[2])
	return cost{own, own / each(readings[1], readings[3])}, nil
}
