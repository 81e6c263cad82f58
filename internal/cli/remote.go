package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"xtop/internal/cluster"
	"xtop/internal/format"
	"xtop/internal/remote"
	"xtop/recorder"
	"xtop/recorder/query"
	"xtop/ui"
)

const remoteBinaryFlag = "remote-binary"

func addRemoteFlags(cmd *cobra.Command) {
	cmd.Flags().String(remoteBinaryFlag, "", "for HOST:PID, the xtop `FILE` to copy there if it has none and this one will not do")
}

// textFlagSet takes the flags of collection as text, on a system that cannot collect, for the other side to check.
func textFlagSet() *pflag.FlagSet {
	const help = "as on Linux"
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.StringArrayP("frequency", "F", nil, help)
	for _, name := range []string{"probes", "func", "cpu-source", "heat-source", "gpu-detail", "warps", "watch", "poll", "poll-rate", "span", "budget"} {
		flags.StringArray(name, nil, help)
	}
	flags.Bool("no-inject", false, help)
	flags.Bool("no-source", false, help)
	flags.Bool("bodies", false, help)
	return flags
}

// A remoteSession is what attach and record share for a target on another host.
type remoteSession struct {
	remote.Config
	spillDir string
	maxSize  int64
}

// newRemoteSession passes on, as text, those of the collection flags that were given and are not about this side's disk.
func newRemoteSession(cmd *cobra.Command, target remote.Target, spillDir string, maxSize int64) *remoteSession {
	r := &remoteSession{spillDir: spillDir, maxSize: maxSize}
	r.Host, r.Request.Process = target.Host, target.Process
	r.Binary, _ = cmd.Flags().GetString(remoteBinaryFlag)
	r.Tell = func(line string) {
		if isTerminal(os.Stderr) {
			fmt.Fprintln(os.Stderr, line)
		}
	}
	collection := collectFlagSet()
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if collection.Lookup(flag.Name) == nil || slices.Contains([]string{"spill-dir", "max-size"}, flag.Name) {
			return
		}
		texts := []string{flag.Value.String()}
		if repeated, ok := flag.Value.(interface{ GetSlice() []string }); ok {
			texts = repeated.GetSlice()
		}
		for _, text := range texts {
			r.Request.Flags = append(r.Request.Flags, "--"+flag.Name+"="+text)
		}
	})
	return r
}

// attach draws here what is collected there.
func (r *remoteSession) attach(ctx context.Context, screen ui.Config) (ui.Result, error) {
	options := recorder.Options{MaxSize: cmp.Or(r.maxSize, defaultSpillSize)}
	file, err := createSpill(r.spillDir)
	if err != nil {
		return ui.Result{}, err
	}
	replica := recorder.NewReplica(file, options)
	defer replica.Close() //nolint:errcheck // for the early returns
	r.Request.Live, r.Request.Segments = true, options.Segments.Fitted(options.MaxSize)
	link, err := remote.Dial(ctx, r.Config)
	if err != nil {
		return ui.Result{}, err
	}
	link.Receive(replica)
	followed, err := query.Follow(replica)
	var result ui.Result
	if err == nil {
		defer followed.Close() //nolint:errcheck // only read
		awaitFirstData(ctx, link, followed)
		screen.Session, screen.Control, screen.GPUFull = followed, link.Do, slices.Contains(r.Request.Flags, "--gpu-detail=full")
		result, err = ui.Run(ctx, screen)
	}
	_ = closeLink(link) // the screen has shown what went wrong with it
	return result, cmp.Or(err, replica.Close())
}

// awaitFirstData keeps the screen from opening on a session with no start.
func awaitFirstData(ctx context.Context, link *remote.Link, s *query.Session) {
	for s.Refresh() == nil && len(s.Overview().Hosts) == 0 {
		select {
		case <-ctx.Done():
			return
		case <-link.Done():
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// closeLink waits for the last data, or for another Ctrl-C.
func closeLink(link *remote.Link) error {
	link.Stop()
	select {
	case <-link.Done():
	case <-time.After(time.Second): // in which one signal may come twice
	}
	again, stop := untilSignal(context.Background())
	defer stop()
	return link.Close(again)
}

// record writes here what is collected there.
func (r *remoteSession) record(parent context.Context, flags *recordFlags) error {
	if flags.flight {
		return usagef("--flight does not work over ssh: run xtop record on that host")
	}
	d, err := flags.prepare(cluster.Place{}, r.maxSize)
	if err != nil {
		return err
	}
	defer d.close()
	ctx, stop := untilSignal(parent)
	defer stop()
	r.Request.Duration, r.Request.Labels, r.Request.Segments = d.duration, d.options.Labels, d.options.Segments.Fitted(d.options.MaxSize)
	link, err := remote.Dial(ctx, r.Config)
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted before the recording began")
	} else if err != nil {
		return err
	}
	replica, err := r.openReplica(d, link.Name)
	if err != nil {
		abandoned, abandon := context.WithCancel(ctx)
		abandon()
		_ = link.Close(abandoned) // nothing was wanted of it
		return err
	}
	link.Receive(replica)
	followed, err := query.Follow(replica)
	if err != nil {
		return d.settle(cmp.Or(err, closeLink(link), replica.Close()))
	}
	defer followed.Close() //nolint:errcheck // only read
	status := func() string {
		c := link.Counts()
		return counts(c.Samples, c.Launches, c.Lost) + ", " + format.Bytes(d.size(replica))
	}

	failure := d.publish(replica)
	progress := showProgress(fmt.Sprintf("%s (pid %d on %s) to %s", link.Name, link.PID, r.Host, d.path), status)
	if failure == nil {
		select {
		case <-link.Done():
		case <-ctx.Done():
		}
	}
	elapsed := progress.stop()
	ended := closeLink(link)
	if ctx.Err() != nil && errors.Is(ended, remote.ErrDropped) { // the signal can reach ssh too
		ended = replica.Finish()
	}
	failure = cmp.Or(failure, ended, replica.Close())
	_ = followed.Refresh() // it is open
	d.close()
	o := followed.Overview()
	if failure != nil && o.Samples+o.Launches == 0 && (len(o.Hosts) == 0 || !errors.Is(failure, remote.ErrDropped)) {
		return d.settle(failure)
	}
	if _ = d.settle(nil); failure != nil {
		return fmt.Errorf("%w.%s", failure, d.howToSee())
	}
	for _, probe := range joinUnprivileged(o.Probes, r.namedProbes()) {
		if probe.State == recorder.ProbeUnavailable || probe.State == recorder.ProbeDegraded {
			say(os.Stderr, "%s %s: %s", probe.Name, probe.State, strings.TrimSuffix(probe.Cause+". "+remote.Advice(probe.Remedy), ". "))
		}
	}
	say(os.Stderr, "recorded %s of %s on %s: %s.%s", format.Duration(elapsed), link.Name, r.Host, status(), d.howToSee())
	return nil
}

func (r *remoteSession) namedProbes() []string {
	return slices.DeleteFunc(slices.Clone(r.Request.Flags), func(flag string) bool { return !strings.HasPrefix(flag, "--probes=") })
}

func (r *remoteSession) openReplica(d *destination, name string) (_ *recorder.Replica, err error) {
	if err := d.open(name, r.Host[strings.LastIndexByte(r.Host, '@')+1:]); err != nil {
		return nil, err
	}
	file := d.direct
	if file == nil {
		if file, err = createSpill(r.spillDir); err != nil {
			return nil, d.settle(err)
		}
	}
	return recorder.NewReplica(file, d.options), nil
}
