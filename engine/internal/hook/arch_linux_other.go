//go:build linux && !amd64 && !arm64

package hook

import (
	"errors"
	"fmt"
	"iter"
	"runtime"
	"time"

	"xtop/engine/internal/site"
	"xtop/internal/target"
)

var (
	resident   []byte
	errNoHooks = fmt.Errorf("hook a process on %s: %w", runtime.GOARCH, errors.ErrUnsupported)
)

const timeSymbol, wholeWrites = "", false

func splice(site.Point, uint64, uint64, uint64) ([]byte, []row) { return nil, nil }
func canReadThreadPointer() bool                                { return true }
func positionOf(*target.Stopped) position                       { return position{} }
func moveTo(*target.Stopped, uint64) error                      { return errNoHooks }
func savedPositions([]byte, uint64) iter.Seq[position]          { return func(func(position) bool) {} }
func leaseClock() time.Duration                                 { return 0 }
func sharesMemoryMeanwhile(int) bool                            { return false }
