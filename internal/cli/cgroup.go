//go:build unix

package cli

import (
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"xtop/internal/session"
	"xtop/internal/target"
)

// isCgroupPath tells a cgroup's directory from a pid or a process name.
func isCgroupPath(text string) bool {
	return strings.HasPrefix(text, "/") || strings.HasPrefix(text, "./")
}

// aimAtCgroup points config at a cgroup, if any of its processes is ours to read.
func aimAtCgroup(config *session.Config, name string) error {
	cgroup, err := target.FindCgroup(name)
	if err != nil {
		return err
	}
	config.Cgroup, config.Name = cgroup, cgroup.Name()
	_, err = cgroup.Oldest()
	return err
}

// acceptCgroups gives --cgroup to each command that takes a pid. The command then finds the cgroup's directory in the
// pid's place, which is its last argument.
func acceptCgroups(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		if cmd.GroupID != groupLive || !strings.Contains(cmd.Use, "PID") {
			continue
		}
		name := cmd.Flags().String("cgroup", "", "in place of a pid, all processes of a cgroup: its path, or the `NAME` of a unit or a container's id")
		check, run := cmd.Args, cmd.RunE
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("cgroup") {
				return check(cmd, args)
			}
			err := check(cmd, append(slices.Clip(args), *name))
			if cmd.ArgsLenAtDash() >= 0 || err != nil && check(cmd, args) == nil {
				return usagef("--cgroup takes the place of a pid or a command")
			}
			return err
		}
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			given := cmd.Flags().Changed("cgroup")
			if given {
				args = append(slices.Clip(args), *name)
			}
			if last := len(args) - 1; given || last >= 0 && cmd.ArgsLenAtDash() < 0 && isCgroupPath(args[last]) {
				cgroup, err := target.FindCgroup(args[last])
				if err != nil {
					return err
				}
				args[last] = cgroup.Dir
				awaitMember(cmd, cgroup)
			}
			return run(cmd, args)
		}
	}
}

// awaitMember lets a command that collects be started before the work, for as long as -d allows.
func awaitMember(cmd *cobra.Command, cgroup *target.Cgroup) {
	flag := cmd.Flags().Lookup("duration")
	if flag == nil && (cmd.Name() != "attach" || !hasTerminal()) {
		return
	}
	var limit time.Duration
	if flag != nil {
		limit, _ = parseSpan(flag.Value.String())
	}
	for start, said := time.Now(), false; limit <= 0 || time.Since(start) < limit; time.Sleep(20 * time.Millisecond) {
		_, missing := os.Stat(cgroup.Dir)
		if _, err := cgroup.Oldest(); !errors.Is(err, target.ErrEmpty) || missing != nil {
			return
		}
		if !said {
			say(cmd.ErrOrStderr(), "waiting for a process in %s", cgroup.Dir)
			said = true
		}
	}
}
