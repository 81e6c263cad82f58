//go:build unix

package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"xtop/internal/fault"
	"xtop/internal/format"
	"xtop/internal/launch"
	"xtop/internal/remote"
	"xtop/internal/session"
	"xtop/internal/target"
)

// findProcess returns the process with that pid, the only job with that name, or the oldest process of that cgroup.
func findProcess(text string) (*target.Process, error) {
	if isCgroupPath(text) {
		cgroup, err := target.FindCgroup(text)
		if err != nil {
			return nil, err
		}
		return cgroup.Oldest()
	}
	pid, err := strconv.ParseInt(text, 10, 32)
	switch {
	case text == "" || errors.Is(err, strconv.ErrRange) || err == nil && pid <= 0:
		return nil, usagef("%q is not a pid", text)
	case err == nil:
		return target.Open(int(pid))
	}
	switch pids := jobsNamed(text, listProcesses()); {
	case len(pids) == 1:
		return target.Open(pids[0])
	case len(pids) > 1:
		return nil, fault.New("Give one of their pids: "+someOf(pids), "%d processes are named %s", len(pids), text)
	}
	if there, ok := remote.ParseTarget(text); ok {
		return nil, usagef("only attach and record reach another host; run this command there, with ssh %s", there.Host)
	}
	return nil, fault.New("List the running ones with: xtop", "no process is named %s", text)
}

// jobsNamed returns the processes with that name, less those that the job of another one covers, such as its workers.
func jobsNamed(name string, all []listed) []int {
	parents, named := map[int]int{}, map[int]bool{}
	for _, info := range all {
		parents[info.PID] = info.PPID
		if info.Name == name || filepath.Base(info.Command[0]) == name || displayName(info.Name, info.Command) == name {
			named[info.PID] = true
		}
	}
	var roots []int
	for pid := range named {
		ancestor := parents[pid]
		for steps := 0; ancestor != 0 && !named[ancestor] && steps < len(all); steps++ { // reused pids can make a loop
			ancestor = parents[ancestor]
		}
		if !named[ancestor] {
			roots = append(roots, pid)
		}
	}
	slices.Sort(roots)
	return roots
}

type listed struct {
	target.Info
	process *target.Process
}

// listProcesses describes every process but xtop itself. Kernel threads and zombies have no command, and are left out.
func listProcesses() []listed {
	pids, _ := target.All()
	var infos []listed
	for _, pid := range pids {
		p, err := target.Open(pid)
		if err != nil || pid == os.Getpid() {
			continue
		}
		if info, err := p.Info(); err == nil && len(info.Command) > 0 {
			infos = append(infos, listed{info, p})
		}
	}
	return infos
}

// displayName is the process's name, or for Python, the script or module that it runs.
func displayName(name string, command []string) string {
	if len(command) == 0 || !strings.HasPrefix(filepath.Base(command[0]), "python") {
		return name
	}
	for args := command[1:]; len(args) > 0 && args[0] != "-c" && args[0] != "-"; args = args[1:] {
		if args[0] == "-X" || args[0] == "-W" {
			args = args[min(1, len(args)-1):]
		} else if !strings.HasPrefix(args[0], "-") {
			return filepath.Base(args[0])
		}
	}
	return name
}

// aimAtProcess points config at a running process or a cgroup, if it is ours to read.
func aimAtProcess(config *session.Config, text string) error {
	if isCgroupPath(text) {
		return aimAtCgroup(config, text)
	}
	p, err := findProcess(text)
	if err != nil {
		return err
	}
	info, err := p.Info()
	if err == nil {
		_, err = p.Mappings()
	}
	if errors.Is(err, target.ErrGone) || !p.Alive() {
		return fault.New("List the running ones with: xtop", "pid %d has ended", p.PID)
	}
	config.PID, config.Name = p.PID, displayName(info.Name, info.Command)
	return err
}

// aimAtCommand points config at a command to start, with xtop's own standard streams.
func aimAtCommand(config *session.Config, args []string) error {
	path, err := launch.Find(args[0])
	config.Command = &launch.Spec{Path: path, Args: args, Stdio: [3]*os.File{os.Stdin, os.Stdout, os.Stderr}}
	config.Name = displayName(filepath.Base(path), args)
	return err
}

func completeProcesses(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 || slices.Contains(os.Args, "--") { // cobra adds a dash of its own while it completes
		return nil, cobra.ShellCompDirectiveDefault
	}
	var choices []string
	for _, info := range listProcesses() {
		choices = append(choices, fmt.Sprintf("%d\t%s", info.PID, format.Text(displayName(info.Name, info.Command))))
	}
	return choices, cobra.ShellCompDirectiveNoFileComp
}
