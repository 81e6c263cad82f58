package measure

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// A Program is a target that prints "ready", and may then answer lines with lines.
type Program struct {
	PID    int
	cmd    *exec.Cmd
	input  io.Writer
	output *bufio.Scanner
}

// Launch starts a program without waiting for it to be ready.
func Launch(cmd *exec.Cmd) (*Program, error) {
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	cmd.Stderr = os.Stderr
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &Program{PID: cmd.Process.Pid, cmd: cmd, input: input, output: bufio.NewScanner(output)}, nil
}

// Start starts a program and waits until it is ready.
func Start(cmd *exec.Cmd) (*Program, error) {
	p, err := Launch(cmd)
	if err == nil {
		_, err = p.Line()
	}
	return p, err
}

// Send gives the program a line.
func (p *Program) Send(line string) error {
	_, err := fmt.Fprintln(p.input, line)
	return err
}

// Line returns the program's next line.
func (p *Program) Line() (string, error) {
	if !p.output.Scan() {
		return "", fmt.Errorf("%s (pid %d) ended", p.cmd.Path, p.PID)
	}
	return p.output.Text(), nil
}

// Ask sends a line and returns the answer.
func (p *Program) Ask(line string) (string, error) {
	if err := p.Send(line); err != nil {
		return "", err
	}
	return p.Line()
}

// Kill ends the program.
func (p *Program) Kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}
