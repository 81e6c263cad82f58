package funcs

import (
	"math"
	"testing"
	"time"

	"xtop/engine"
	"xtop/internal/testenv"
	"xtop/probes/internal/hooked"
	"xtop/recorder"
)

func TestProgramsAndTheRecorderAgreeOnBuckets(t *testing.T) {
	_, data := testenv.BPFObject(t, "buckets")
	object, err := engine.LoadObject(data)
	if err != nil {
		t.Fatal(err)
	}
	arena, err := engine.NewArena(0)
	if err != nil {
		t.Fatal(err)
	}
	defer arena.Close() //nolint:errcheck // nothing is shared
	instance, err := arena.Instantiate(object, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer instance.Close()
	program, err := instance.Program("bucket")
	if err != nil {
		t.Fatal(err)
	}
	for d := time.Duration(0); d >= 0; d += 1 + d/40 {
		got, err := program.Run(engine.Interpreter, hooked.Encode(d))
		if err != nil || int(got) != recorder.Bucket(d) {
			t.Fatalf("%d ns: bucket %d (%v), want %d", d, got, err, recorder.Bucket(d))
		}
		if middle := recorder.BucketMiddle(int(got)); d < 1<<43 && math.Abs(float64(middle-d)) > 0.032*float64(d) {
			t.Fatalf("%d ns stands for %d", middle, d)
		}
	}
}
