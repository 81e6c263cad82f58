package publish

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// A page holds metrics for Prometheus's text format. Its client library would add megabytes to the binary for this.
type page map[string]*family

type family struct {
	kind, help string
	order      []string // a histogram's buckets must rise
	values     map[string]float64
}

var escapeLabel = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func (p page) family(name, kind, help string) *family {
	if p[name] == nil {
		p[name] = &family{kind: kind, help: help, values: map[string]float64{}}
	}
	return p[name]
}

// add adds to the series with that suffix to the family's name, and those labels, as names and values in turn.
func (f *family) add(suffix string, value float64, labels ...string) {
	var pairs []string
	for label := range slices.Chunk(labels, 2) {
		if label[1] != "" {
			pairs = append(pairs, label[0]+`="`+escapeLabel.Replace(strings.ToValidUTF8(label[1], "?"))+`"`)
		}
	}
	series := suffix
	if len(pairs) > 0 {
		series += "{" + strings.Join(pairs, ",") + "}"
	}
	if _, known := f.values[series]; !known {
		f.order = append(f.order, series)
	}
	f.values[series] += value
}

func (p page) counter(name, help string, value float64, labels ...string) {
	p.family(name, "counter", help).add("", value, labels...)
}

func (p page) gauge(name, help string, value float64, labels ...string) {
	p.family(name, "gauge", help).add("", value, labels...)
}

func (p page) appendTo(b []byte) []byte {
	for _, name := range slices.Sorted(maps.Keys(p)) {
		f := p[name]
		b = fmt.Appendf(b, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, f.help, f.kind)
		for _, series := range f.order {
			b = fmt.Appendf(b, "%s%s %s\n", name, series, number(f.values[series]))
		}
	}
	return b
}

func number(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }

// identifier makes text fit to be the name of a metric or a label.
func identifier(text string) string {
	name := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, text)
	if name == "" || name[0] <= '9' || name[0] == '_' {
		return "x" + name
	}
	return name
}
