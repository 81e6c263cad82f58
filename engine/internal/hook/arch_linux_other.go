//go:build linux && !amd64

package hook

import (
	"errors"
	"fmt"
	"iter"
	"runtime"

	"xtop/engine/internal/site"
	"xtop/internal/target"
)

var (
	resident      []byte
	residentCalls []int
	errNoHooks    = fmt.Errorf("hook a process on %s: %w", runtime.GOARCH, errors.ErrUnsupported)
)

const timeSymbol = ""

func splice(site.Point, uint64, uint64, uint64) ([]byte, []row) { return nil, nil }
func canReadThreadPointer() bool                                { return true }
func positionOf(*target.Stopped) position                       { return position{} }
func moveTo(*target.Stopped, uint64) error                      { return errNoHooks }
func savedPositions([]byte, uint64) iter.Seq[position]          { return func(func(position) bool) {} }
func neverReturns(int) bool                                     { return false }
func sharesMemoryMeanwhile(int) bool                            { return false }
