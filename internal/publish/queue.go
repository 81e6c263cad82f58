package publish

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"sync"
	"time"
)

// Limits of what waits for an endpoint, beside the request being tried. Past either, the oldest is dropped.
const (
	maxQueued      = 360
	maxQueuedBytes = 32 << 20
)

// The wait between tries doubles from the first to the longest, unless the endpoint names one.
const (
	firstWait   = 500 * time.Millisecond
	longestWait = 30 * time.Second
)

// An outcome is what became of a request. It is the value of a metric's label.
type outcome string

const (
	outcomeSent     outcome = "sent"
	outcomeRefused  outcome = "refused"
	outcomeOverflow outcome = "overflow"
	outcomeTrimmed  outcome = "trimmed"
	outcomeUnsent   outcome = "unsent"
)

var lossWords = map[outcome]string{
	outcomeRefused:  "refused",
	outcomeOverflow: "dropped from the full queue",
	outcomeTrimmed:  "short of what --max-size had dropped",
	outcomeUnsent:   "still unsent at the end",
}

// A passingError is a failure that is worth another try.
type passingError struct {
	error
	wait time.Duration // that the endpoint asked for, or 0
}

// A queue sends requests in order, on a goroutine of its own.
type queue struct {
	post       func(context.Context, []byte) error
	warn       func(string)
	wake, done chan struct{}
	closing    chan struct{}
	abandon    context.CancelFunc

	mu       sync.Mutex
	waiting  [][]byte
	bytes    int
	outcomes map[outcome]int64
	reason   string // of the last failure
	warned   time.Time
}

func newQueue(post func(context.Context, []byte) error, warn func(string)) *queue {
	ctx, abandon := context.WithCancel(context.Background())
	q := &queue{
		post: post, warn: warn, abandon: abandon, outcomes: map[outcome]int64{},
		wake: make(chan struct{}, 1), done: make(chan struct{}), closing: make(chan struct{}),
	}
	go q.run(ctx)
	return q
}

func (q *queue) add(body []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting, q.bytes = append(q.waiting, body), q.bytes+len(body)
	for len(q.waiting) > maxQueued || q.bytes > maxQueuedBytes {
		q.pop()
		q.outcomes[outcomeOverflow]++
	}
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// pop returns the oldest request, or nil. The caller holds mu.
func (q *queue) pop() (body []byte) {
	if len(q.waiting) > 0 {
		body, q.waiting[0] = q.waiting[0], nil
		q.waiting, q.bytes = q.waiting[1:], q.bytes-len(body)
	}
	return body
}

func (q *queue) run(ctx context.Context) {
	defer close(q.done)
	for closing := false; ; {
		q.mu.Lock()
		body := q.pop()
		q.mu.Unlock()
		switch {
		case body != nil:
			q.count(q.deliver(ctx, body), 1)
		case closing:
			return
		default:
			select {
			case <-q.wake:
			case <-q.closing:
				closing = true
			}
		}
	}
}

func (q *queue) deliver(ctx context.Context, body []byte) outcome {
	hurry := q.closing
	for wait := firstWait; ctx.Err() == nil; wait = min(2*wait, longestWait) {
		err := q.post(ctx, body)
		if err == nil {
			return outcomeSent
		}
		if ctx.Err() != nil {
			break
		}
		q.note(err)
		passing, ok := errors.AsType[passingError](err)
		if !ok {
			return outcomeRefused
		}
		// The jitter keeps a job's ranks from coming back together.
		timer := time.After(max(passing.wait, wait/2+rand.N(wait/2)))
		if passing.wait > 0 {
			hurry = nil
		}
		select {
		case <-timer:
		case <-hurry:
			hurry, wait = nil, firstWait
		case <-ctx.Done():
		}
	}
	return outcomeUnsent
}

func (q *queue) note(failure error) {
	const warnEvery = 10 * time.Minute
	q.mu.Lock()
	due := q.warned.IsZero() || time.Since(q.warned) > warnEvery
	if q.reason = failure.Error(); due {
		q.warned = time.Now()
	}
	q.mu.Unlock()
	if due {
		q.warn(failure.Error())
	}
}

func (q *queue) count(o outcome, n int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.outcomes[o] += n
}

func (q *queue) tally() (outcomes map[outcome]int64, lastFailure string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return maps.Clone(q.outcomes), q.reason
}

// close sends what is left, until ctx ends.
func (q *queue) close(ctx context.Context) {
	defer q.abandon()
	defer context.AfterFunc(ctx, q.abandon)()
	close(q.closing)
	<-q.done
}
