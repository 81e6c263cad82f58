package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"xtop/internal/bench/measure"
)

// errAbsent marks what this machine cannot run, which is reported and is no failure.
var errAbsent = errors.New("needs")

func needs(tools ...string) error {
	for _, tool := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("%w %s", errAbsent, tool)
		}
	}
	return nil
}

// nobody owns the targets when the comparison runs as root.
const nobody = 65534

// tied makes cmd end with the comparison.
func tied(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// asOwner makes cmd run as the targets' owner, who has no privileges.
func (c *comparison) asOwner(cmd *exec.Cmd) *exec.Cmd {
	cmd.Dir = c.out
	if tied(cmd); os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		cmd.Env = append(os.Environ(), "HOME="+c.out)
	}
	return cmd
}

func giveToOwner(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(path, nobody, nobody)
}

// copyIn copies a file to where the targets' owner can read it.
func (c *comparison) copyIn(source string) (string, error) {
	content, err := os.ReadFile(source)
	if err != nil {
		return "", err
	}
	path := filepath.Join(c.dir, filepath.Base(source))
	return path, os.WriteFile(path, content, 0o755)
}

// A toy is a program in testdata/.
type toy struct {
	name, source string
	build        []string // the compiler and its flags; none for Python
	depth        int      // of Python's nested __call__s
}

var (
	cToy          = toy{name: "C, no frame pointers", source: "split/split.c", build: []string{"gcc", "-O2", "-fomit-frame-pointer"}}
	pythonToy     = toy{name: "Python", source: "split/split.py"}
	deepPythonToy = toy{name: "Python, 50 `__call__`s deep", source: "split/split.py", depth: 50}

	splitToys = []toy{
		cToy,
		{name: "C++", source: "split/split.cpp", build: []string{"g++", "-O2", "-fomit-frame-pointer"}},
		{name: "Rust", source: "split/split.rs", build: []string{"rustc", "-O"}},
		{name: "Go", source: "split/split.go", build: []string{"go", "build"}},
		{name: "Go, stripped", source: "split/split.go", build: []string{"go", "build", "-ldflags=-s -w"}},
		pythonToy,
		deepPythonToy,
	}
)

func (t toy) isPython() bool { return t.build == nil }

func (c *comparison) startToy(t toy) (*measure.Program, error) {
	source := filepath.Join("testdata", t.source)
	if t.isPython() {
		script, err := c.copyIn(source)
		if err := errors.Join(err, needs(c.python)); err != nil {
			return nil, err
		}
		return measure.Start(c.asOwner(exec.Command(c.python, script, strconv.Itoa(t.depth))))
	}
	if err := needs(t.build[0]); err != nil {
		return nil, err
	}
	program := filepath.Join(c.dir, c.fileName(t.name))
	build := exec.Command(t.build[0], t.build[1:]...)
	build.Args = append(build.Args, "-o", program, source)
	if text, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%s: %w: %s", build, err, text)
	}
	return measure.Start(c.asOwner(exec.Command(program)))
}

// withToy runs each on a toy, or prints a row that says what the toy needs.
func (c *comparison) withToy(t toy, each func(*measure.Program) error) error {
	program, err := c.startToy(t)
	if errors.Is(err, errAbsent) {
		fmt.Printf("| %s | %v |\n", t.name, err)
		return nil
	} else if err == nil {
		defer program.Kill()
		err = each(program)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", t.name, err)
	}
	return nil
}

var notInNames = regexp.MustCompile(`\W+`)

func (c *comparison) fileName(hint string) string {
	c.files++
	return fmt.Sprintf("%d-%s", c.files, notInNames.ReplaceAllString(hint, "-"))
}

// withRedis runs each on a Redis of its own, which redis-benchmark keeps busy over the loopback interface.
func (c *comparison) withRedis(each func(pid int) error) error {
	if err := needs("redis-server", "redis-benchmark"); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	host, port, err := net.SplitHostPort(listener.Addr().String())
	if err := errors.Join(err, listener.Close()); err != nil {
		return err
	}
	server, err := measure.Launch(c.asOwner(exec.Command("redis-server", "--bind", host, "--port", port, "--save", "")))
	if err != nil {
		return err
	}
	defer server.Kill()
	// The load must not start before the port is known to be this server's.
	for line := ""; !strings.Contains(line, "Ready to accept connections"); {
		if line, err = server.Line(); err != nil {
			return err
		}
	}
	load := tied(exec.Command("redis-benchmark", "-h", host, "-p", port, "-t", "set,get", "-r", "100000", "-n", "100000", "-c", "20", "-l"))
	if err := load.Start(); err != nil {
		return err
	}
	defer func() {
		_ = load.Process.Kill()
		_ = load.Wait()
	}()
	return each(server.PID)
}
