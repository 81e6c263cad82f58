package perf

import (
	"math/bits"
	"testing"

	"pgregory.net/rapid"

	"xtop/internal/testenv/property"
	"xtop/probes/internal/perfevent"
)

func TestBuffersAndDescriptorsAreBounded(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		cpus := rapid.IntRange(1, 2048).Draw(t, "cpus")
		threads := rapid.IntRange(1, 50_000).Draw(t, "threads")
		limit := rapid.Uint64Range(64, 1<<30).Draw(t, "limit")
		ring, budget := ringSize(cpus), descriptorBudget(limit)
		rings, descriptors := cpus, (threads+1)*cpus
		if !canInherit(threads, cpus, budget) {
			rings = maxBusyThreads(ring, budget)
			descriptors = rings
		}
		if rings < 1 || rings*ring > 32<<20 || descriptors > 4096 || uint64(descriptors) > limit/2 {
			t.Fatalf("%d rings of %d bytes, and %d descriptors", rings, ring, descriptors)
		}
		if bits.OnesCount(uint(ring)) != 1 || ring < 4*recordSize(ring) || recordSize(ring) <= perfevent.RecordOverhead {
			t.Fatalf("a ring of %d bytes has records of %d", ring, recordSize(ring))
		}
	})
}

func TestLargeMachineSamplesEveryCore(t *testing.T) {
	ring, budget := ringSize(200), descriptorBudget(1<<20)
	if canInherit(1000, 200, budget) || maxBusyThreads(ring, budget) < 200 || recordSize(ring) < 32<<10 {
		t.Errorf("%d busy threads fit, with records of %d bytes", maxBusyThreads(ring, budget), recordSize(ring))
	}
	if !canInherit(200, 16, budget) || recordSize(ringSize(16)) != 64<<10 {
		t.Error("a job of 200 threads on 16 cores does not get inherited events and whole copies")
	}
}
