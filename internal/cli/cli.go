// Package cli is xtop's command line. It is the one package that knows both the collectors and the views.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"xtop/internal/fault"
	"xtop/internal/format"
)

// The exit codes, unless a started command's takes their place.
const (
	exitFailure = 1
	exitUsage   = 2
	exitWorse   = 3 // diff has worked, and found a regression
)

// maxThreads keeps the Go runtime from spreading garbage collection over every core of a large machine.
const maxThreads = 8

// Main runs the command that os.Args names, and returns the exit code.
func Main() int {
	runIfChild()
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) > maxThreads {
		runtime.GOMAXPROCS(maxThreads)
	}
	root := newRoot()
	cmd, err := root.ExecuteContextC(context.Background())
	return explain(os.Stderr, cmd, err)
}

// An exitStatus ends xtop with that code and no message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// A usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(text string, args ...any) error { return usageError{fmt.Errorf(text, args...)} }

// explain prints err as one line, and returns its exit code.
func explain(w io.Writer, cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if _, ok := errors.AsType[usageError](err); ok {
		say(w, "%v. See: %s --help", err, cmd.CommandPath())
		return exitUsage
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Op == "write" && failed.Path == os.Stdout.Name() {
		err = fault.New("Send it somewhere else", "cannot write to standard output: %w", failed.Err)
	}
	say(w, "%s", adviceFor(cmd.Name(), err.Error()))
	return exitFailure
}

// adviceFor makes a collector's advice, which is to attach with sudo, fit the command that the user ran.
func adviceFor(command, text string) string {
	if command != "record" && command != "dump" {
		return text
	}
	return strings.Replace(text, "sudo xtop attach", "sudo xtop "+command, 1)
}

// say prints one line of xtop's own. Its arguments may hold a target's text.
func say(w io.Writer, text string, args ...any) {
	fmt.Fprintln(w, "xtop:", format.Text(fmt.Sprintf(text, args...)))
}

const (
	groupLive       = "live"
	groupRecordings = "recordings"
)

func newRoot() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "xtop",
		Short: "A terminal profiler for running processes and their GPU work",
		Long: "xtop shows why a running process is slow: flame graphs of native and Python code, and CUDA launch latency.\n" +
			"Without a command it lists processes to attach to, GPU users first.",
		Example: "  xtop demo\n  xtop attach 48213\n  xtop record -o run.xtop -- python train.py\n  xtop replay run.xtop",
		Version: version(),
		Args:    knownCommand,

		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return applyDefaults(cmd) },

		SilenceErrors:              true,
		SilenceUsage:               true,
		SuggestionsMinimumDistance: 2,
	}
	root.SetVersionTemplate("xtop {{.Version}}\n")
	root.SetFlagErrorFunc(flagError)
	root.AddGroup(&cobra.Group{ID: groupLive, Title: "Running processes:"}, &cobra.Group{ID: groupRecordings, Title: "Recordings:"})
	addLiveCommands(root)
	root.AddCommand(replayCommand(), reportCommand(), exportCommand(), diffCommand(), bpfCommand(), versionCommand(), completionCommand(), manCommand())
	return root
}

func knownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	name := args[0]
	if _, err := strconv.Atoi(name); err == nil {
		return usagef("unknown command %q; to attach to that pid, use xtop attach %[1]s", name)
	}
	if similar := root.SuggestionsFor(name); len(similar) > 0 {
		return usagef("unknown command %q; the nearest is %s", name, strings.Join(similar, " or "))
	}
	return usagef("unknown command %q", name)
}

func flagError(cmd *cobra.Command, err error) error {
	// After a command that does not exist, its flags are beside the point.
	if !cmd.HasParent() && cmd.Flags().NArg() > 0 {
		return knownCommand(cmd, cmd.Flags().Args())
	}
	return usageError{err}
}

// arguments accepts from least to most arguments, and otherwise says what the command takes.
func arguments(least, most int, takes string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return usagef("%s takes %s", cmd.Name(), takes)
		}
		return nil
	}
}

var (
	noArguments = arguments(0, 0, "no arguments")
	recordings  = arguments(1, math.MaxInt, "one or more recordings")
)
