//go:build darwin || freebsd

package alarm

import (
	"context"
	"time"
)

// An Alarm is a timer that can be interrupted.
type Alarm struct {
	interrupted context.Context
	interrupt   context.CancelFunc
}

// New makes an Alarm, which must be closed.
func New() (*Alarm, error) {
	ctx, cancel := context.WithCancel(context.Background())
	return &Alarm{ctx, cancel}, nil
}

// SleepUntil returns at that time, or once interrupted.
func (a *Alarm) SleepUntil(at time.Time) {
	select {
	case <-time.After(time.Until(at)):
	case <-a.interrupted.Done():
	}
}

// Interrupt ends this and every later sleep, from any goroutine.
func (a *Alarm) Interrupt() { a.interrupt() }

// Close frees the timer.
func (a *Alarm) Close() { a.interrupt() }
