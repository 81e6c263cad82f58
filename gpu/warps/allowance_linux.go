package warps

import (
	"context"
	"sync"
	"time"
)

const (
	// burst is the most of a process's time that can be saved up, and what a new wish starts with.
	burst      = 50 * time.Millisecond
	checkEvery = 10 * time.Millisecond
)

// An allowance is the time that sampling may still take from a process. It grows at the rate of the budget.
type allowance struct {
	budget float64
	spent  func() time.Duration // by the process's threads, in all

	mu      sync.Mutex
	left    time.Duration
	counted time.Duration
	at      time.Time
}

func (a *allowance) refill() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.left, a.counted, a.at = burst, a.spent(), time.Now()
}

// charge takes a cost, and returns what is left.
func (a *allowance) charge(cost time.Duration) time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	now, spent := time.Now(), a.spent()
	earned := time.Duration(a.budget * float64(now.Sub(a.at)))
	a.left = min(burst, a.left+earned-cost-min(max(spent-a.counted, 0), time.Minute))
	a.counted, a.at = spent, now
	return a.left
}

// await waits until there is time to spend. Short turns would each miss the kernel that they wait for.
func (a *allowance) await(ctx context.Context) {
	for left := a.charge(0); left < burst/10 && ctx.Err() == nil; left = a.charge(0) {
		sleep(ctx, max(checkEvery, time.Duration(float64(burst/10-left)/a.budget)))
	}
}

// turn awaits. Its context ends when the time to spend has run out, or after longest.
func (a *allowance) turn(ctx context.Context, longest time.Duration) (context.Context, context.CancelFunc) {
	a.await(ctx)
	ctx, stop := context.WithTimeout(ctx, longest)
	go func() {
		for sleep(ctx, checkEvery) {
			if a.charge(0) <= 0 {
				stop()
			}
		}
	}()
	return ctx, stop
}

// sleep reports whether ctx has lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
