package findings

import (
	"time"
)

// A rule has either of its two functions.
type rule struct {
	kind string
	// find says what the cause cost one process in a slice or an episode. The zero verdict says nothing.
	find func(*scene, *process) verdict
	// survey looks at the whole range once, for a cause that is no steady loss of time. It may leave Kind empty.
	survey func(*scene) []Finding
}

// A verdict is what a rule has to say of one process.
type verdict struct {
	cost             time.Duration
	evidence, advice string // whole sentences
	tid              int    // the thread to look at, or 0
}

// rules are asked in this order. Those that explain a GPU's idle time take their share of it with process.claim, so
// the specific come before the general.
var rules = []rule{
	{kind: "cpu-throttled", find: cpuThrottled},
	{kind: "cpu-contention", find: cpuContention},
	{kind: "gc", find: collections},
	{kind: "gil", find: gil},
	{kind: "page-faults", find: pageFaults},
	{kind: "retransmits", find: retransmits},
	{kind: "gpu-throttled", find: gpuThrottled},
	{kind: "gpu-contention", find: gpuContention},
	{kind: "launch-queue", find: launchQueue},
	{kind: "data-loading", find: dataLoading},
	{kind: "pageable-copy", find: pageableCopy},
	{kind: "allocator-churn", find: allocatorChurn},
	{kind: "straggler", find: straggler},
	{kind: "communication", find: communication},
	{kind: "sync-stall", find: syncStall},
	{kind: "launch-bound", find: launchBound},
	{kind: "gpu-idle", find: gpuIdle},
	{kind: "collective-hang", survey: collectiveHang},
	{kind: "agent-loop", survey: inRequests(agentLoop)},
	{kind: "retry-storm", survey: inRequests(retryStorm)},
	{kind: "token-spike", survey: inRequests(tokenSpike)},
	{kind: "sensitive-access", survey: sensitiveAccess},
}
