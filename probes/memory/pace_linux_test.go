package memory

import (
	"testing"
	"time"
)

func TestPaceSpendsItsBudget(t *testing.T) {
	const budget = 0.03
	for _, c := range []struct {
		perSecond      float64
		windows, blind bool
	}{{100e3, false, false}, {400e3, true, false}, {5e6, true, true}} {
		p := pace{budget: budget, credit: usualCredit}
		var spent, elapsed time.Duration
		for elapsed < time.Hour {
			open, gap, hookedFrees := paceInterval, p.gap, !p.blind
			if gap > 0 {
				open = window
			}
			calls := c.perSecond * open.Seconds()
			if spent += time.Duration(calls) * (allocationCost + freeCost); hookedFrees {
				spent += time.Duration(c.perSecond*gap.Seconds()) * freeCost
			}
			elapsed += open + gap
			p.observe(work{Allocations: uint64(calls)}, open, 1)
		}
		if share := float64(spent) / float64(elapsed); share > budget || p.gap > 0 != c.windows || p.blind != c.blind {
			t.Errorf("%g calls a second take %.1f%%, with %+v", c.perSecond, 100*share, p)
		}
		if p.observe(work{Allocations: 10}, window, 1); p.gap > 0 != c.blind {
			t.Errorf("after %g calls a second, a calm window leaves %+v", c.perSecond, p)
		}
	}
}

func TestTheStepFollowsDemandAndLiveMemory(t *testing.T) {
	var spare float64
	c := control{Step: 1<<30 + 12345, Tokens: -7}
	if c.refill(host, burst, 0, &spare); c != (control{1 << 30, burst}) {
		t.Errorf("after a burst: %+v", c)
	}
	if c.refill(host, 100*burst, 0, &spare); c.Step != finestSteps[host] {
		t.Errorf("after a calm: %+v", c)
	}
	if c.refill(host, 0, 64<<30, &spare); c.Step != 64<<30/liveSamples {
		t.Errorf("with 64 GiB live: %+v", c)
	}
}
