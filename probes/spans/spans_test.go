package spans

import (
	"testing"

	"xtop/recorder"
)

func TestSpecs(t *testing.T) {
	for text, want := range map[string]part{
		"libc:read":      {name: "read", from: function{library: "libc", name: "read"}, to: function{library: "libc", name: "read"}},
		"a::b..py:C.d":   {name: "a::b..C.d", form: between, from: function{name: "a::b"}, to: function{name: "C.d", python: true}},
		"main.F[...]..":  {name: "main.F[...]..", form: period, from: function{name: "main.F[...]"}},
		"nvtx":           {name: "NVTX ranges", form: ranges},
		"py:":            {},
		"..reply":        {},
		"receive..libc:": {},
	} {
		spec, err := Parse(text)
		if (err != nil) != (want == part{}) || err == nil && spec.parts[0] != want {
			t.Errorf("%s: got %+v, %v", text, spec.parts, err)
		}
	}
	for _, preset := range Presets() {
		if spec, err := Parse(preset); err != nil || len(spec.parts) == 0 {
			t.Errorf("%s: got %+v, %v", preset, spec, err)
		}
	}
}

func TestRangesOfOneStemShareAName(t *testing.T) {
	for text, want := range map[string]string{"step 12": "step", "iter=3": "iter", "conv2": "conv2", "42": "42", "# 1": "# 1", "": "[unnamed range]"} {
		if got := general(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestACallThatNeverReturnedPairsWithNothing(t *testing.T) {
	p := pairs{part: part{name: "f"}}
	p.begin(hit{time: 1, call: 5, tid: 1})
	p.begin(hit{time: 7, call: 5, tid: 1})
	if span, ok := p.end(hit{time: 9, call: 5, tid: 2}); !ok || span.Start != 7 || span.TID != 1 || len(p.open) > 0 {
		t.Errorf("got %+v, with %v open", span, p.open)
	}
}

func FuzzHitsAndSpecs(f *testing.F) {
	f.Add("a..b", make([]byte, 40))
	f.Add("nvtx", []byte("0123456789012345678901234567890123 4\x00"))
	f.Fuzz(func(t *testing.T, text string, record []byte) {
		spec, err := Parse(text)
		h, ok := parseHit(record)
		if err != nil || !ok {
			return
		}
		p := pairs{part: spec.parts[0]}
		p.begin(h)
		if span, ok := p.end(h); !ok || span.Name == "" || span.Kind > recorder.SpanRange {
			t.Errorf("got %+v", span)
		}
	})
}
