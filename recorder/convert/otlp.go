package convert

import (
	"bufio"
	"maps"
	"slices"
	"strings"

	"xtop/recorder"
	"xtop/recorder/query"
)

// The field numbers here are those of opentelemetry.proto.profiles.v1development, as of the Collector's v0.165. A
// ProfilesData and an ExportProfilesServiceRequest are the same on the wire. Entry 0 of every table is empty.

// OTLP returns the body of a request to /v1development/profiles, with a profile for each weight that the selection has
// any of, or nil if there is none. The attributes, strings or ints, add to the resource's host.name, service.name and
// process.pid, or replace them.
func OTLP(s *query.Session, f query.Filter, weights []query.Weight, attributes map[string]any) []byte {
	var profiles []*profile
	for _, weight := range weights {
		if p := newProfile(s, Selection{Filter: f, Weight: weight}); p.Total > 0 {
			profiles = append(profiles, p)
		}
	}
	if len(profiles) == 0 {
		return nil
	}
	return encodeOTLP(profiles, attributes)
}

func writeOTLP(w *bufio.Writer, p *profile) error {
	_, err := w.Write(encodeOTLP([]*profile{p}, nil))
	return err
}

func encodeOTLP(profiles []*profile, attributes map[string]any) message {
	d := newOTLPDictionary()
	scope := message{}.child(1, message{}.text(1, "xtop"))
	for _, p := range profiles {
		scope = scope.child(2, d.profile(p))
	}
	resource := message{}.child(1, otlpResource(profiles[0].overview, attributes)).child(2, scope)
	return message{}.child(1, resource).child(2, d.encode())
}

func otlpResource(o query.Overview, more map[string]any) (resource message) {
	attributes := map[string]any{"service.name": o.Target}
	if len(o.Hosts) == 1 && o.Host != "" {
		attributes["host.name"] = o.Host
	}
	if len(o.Paths) == 1 && o.PID != 0 {
		attributes["process.pid"] = o.PID
	}
	maps.Copy(attributes, more)
	for _, key := range slices.Sorted(maps.Keys(attributes)) {
		resource = resource.child(1, otlpAttribute(key, attributes[key]))
	}
	return resource
}

func otlpAttribute(key string, stringOrInt any) message {
	var value message
	switch v := stringOrInt.(type) {
	case string:
		value = value.text(1, strings.ToValidUTF8(v, "?"))
	case int:
		value = value.index(3, v)
	}
	return message{}.text(1, strings.ToValidUTF8(key, "?")).child(2, value)
}

type otlpDictionary struct {
	strings, modules table[string]
	functions        table[[2]string]
	sites            table[site]
	stacks           table[string] // packed locations, leaf first
}

func newOTLPDictionary() *otlpDictionary {
	d := &otlpDictionary{}
	d.strings.add("")
	d.modules.add("")
	d.functions.add([2]string{})
	d.sites.add(site{})
	d.stacks.add("")
	return d
}

func (d *otlpDictionary) valueType(m recorder.Measure) message {
	return message{}.index(1, d.strings.id(m.Name)).index(2, d.strings.id(m.Unit))
}

func (d *otlpDictionary) profile(p *profile) message {
	out := message{}.child(1, d.valueType(p.measure()))
	var packed message
	eachStack(p.tree(true), func(n *query.Node) int { return d.sites.id(siteOf(n)) }, func(stack []int, weight int64) {
		packed = packed[:0]
		for _, location := range slices.Backward(stack) {
			packed = packed.pack(int64(location))
		}
		out = out.child(2, message{}.index(1, d.stacks.id(string(packed))).child(4, message{}.pack(weight)))
	})
	start, length := p.times()
	out = out.fixed(3, start).int(4, length)
	if period := p.period(); period > 0 {
		out = out.child(5, d.valueType(cpuMeasure)).int(6, period)
	}
	return out
}

// otlpFrameTypes are the values of profile.frame.type, in the order of the attribute table from 1.
var otlpFrameTypes = [...]string{recorder.FrameNative: "native", recorder.FramePython: "cpython", recorder.FrameKernel: "kernel"}

func (d *otlpDictionary) encode() message {
	const mappings, locations, functions, links, texts, attributes, stacks = 1, 2, 3, 4, 5, 6, 7
	out := message{}.child(mappings, nil).child(locations, nil).child(functions, nil).child(links, nil).child(attributes, nil).child(stacks, nil)
	for _, at := range d.sites.keys[1:] {
		line := message{}.index(1, d.functions.id([2]string{at.Name, at.File})).index(2, at.Line)
		location := message{}.index(1, d.modules.id(at.module)).child(3, line)
		if int(at.Kind) < len(otlpFrameTypes) {
			location = location.child(4, message{}.pack(int64(at.Kind)+1))
		}
		out = out.child(locations, location)
	}
	for _, name := range otlpFrameTypes {
		out = out.child(attributes, message{}.index(1, d.strings.id("profile.frame.type")).child(2, message{}.text(1, name)))
	}
	for _, path := range d.modules.keys[1:] {
		out = out.child(mappings, message{}.index(4, d.strings.id(path)))
	}
	for _, f := range d.functions.keys[1:] {
		out = out.child(functions, message{}.index(1, d.strings.id(f[0])).index(3, d.strings.id(f[1])))
	}
	for _, packed := range d.stacks.keys[1:] {
		out = out.child(stacks, message{}.text(1, packed))
	}
	for _, text := range d.strings.keys {
		out = out.text(texts, text)
	}
	return out
}
