package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// A stopSignal is the cause of a context that untilSignal ended.
type stopSignal struct{ os.Signal }

func (s stopSignal) Error() string { return "signal: " + s.String() }

// untilSignal returns a context that ends at Ctrl-C, SIGTERM or SIGHUP. Until stop is called further ones do nothing,
// since shells and timeout(1) send some twice and the recording has yet to be closed.
func untilSignal(parent context.Context) (ctx context.Context, stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	// With a listener, a write to a closed pipe is an error and not the end of xtop.
	brokenPipes := make(chan os.Signal, 1)
	signal.Notify(brokenPipes, syscall.SIGPIPE)

	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		select {
		case s := <-signals:
			cancel(stopSignal{s})
		case <-ctx.Done():
		}
	}()
	return ctx, func() {
		cancel(nil)
		signal.Stop(signals)
		signal.Stop(brokenPipes)
	}
}
