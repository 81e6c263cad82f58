package convert

import (
	"bufio"
	_ "embed" // for the script
	"encoding/xml"
	"fmt"
	"hash/crc32"
	"strings"

	"xtop/internal/format"
	"xtop/recorder"
	"xtop/recorder/query"
)

//go:embed svg.js
var svgScript string

// In pixels.
const svgRow, svgTop = 18, 52

// svgSlivers is the number of frames of the least width that would fill the graph. Narrower ones are left out.
const svgSlivers = 20000

// svgHues are those of the screen's kinds of frame, by recorder.FrameKind.
var svgHues = [...]struct {
	name            string
	hue, saturation int
}{{"native", 41, 90}, {"Python", 202, 75}, {"OS kernel", 327, 50}, {"GPU", 164, 55}, {"", 0, 0}}

const svgHead = `<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="100%%" height="%d" font-family="monospace" font-size="12">
<title>%s</title>
<style>
#frames svg, .button { cursor: pointer }
#frames rect { width: 100%%; height: 17px; stroke: white; stroke-width: 0.5px }
#frames svg:hover rect { stroke: black; stroke-width: 2px }
#frames .match rect { fill: #f0e442 }
#frames .ancestor { opacity: 0.5 }
.button { fill: #0072b2 }
</style>
<rect width="100%%" height="100%%" fill="white"/>
<text x="6" y="18" font-size="15" font-weight="bold">%[2]s</text>
<text x="99.5%%" y="18" text-anchor="end"><tspan id="found"/> <tspan id="search" class="button">Search</tspan> <tspan id="reset" class="button">Reset</tspan></text>
`

// writeSVG draws each frame as a viewport of its own, which clips its label, so the graph reads without its script.
// No text of the profile enters the script.
func writeSVG(w *bufio.Writer, p *profile) error {
	root := p.tree(false)
	g := svgGraph{w: w, profile: p}
	fmt.Fprintf(w, svgHead, svgTop+svgRow*g.depth(root)+4, xmlText(p.title()+", "+g.amount(p.Total)))
	fmt.Fprint(w, `<text id="detail" x="6" y="40">`)
	for kind, h := range svgHues[:recorder.FrameMarker] {
		fmt.Fprintf(w, `<tspan fill="%s">■</tspan> %s `, svgFill(recorder.FrameKind(kind), ""), h.name)
	}
	fmt.Fprint(w, "</text>\n<g id=\"frames\">\n")
	g.draw(root, 0, 0)
	fmt.Fprintf(w, "</g>\n<script><![CDATA[\n%s]]></script>\n</svg>\n", svgScript)
	return nil
}

type svgGraph struct {
	w *bufio.Writer
	*profile
}

func (g svgGraph) shows(n *query.Node) bool { return n.Total > g.Total/svgSlivers }

func (g svgGraph) depth(n *query.Node) (below int) {
	for _, child := range n.Children {
		if g.shows(child) {
			below = max(below, g.depth(child))
		}
	}
	return below + 1
}

func (g svgGraph) amount(weight int64) string {
	if g.IsSamples() {
		return format.Plural(weight, "sample")
	}
	return g.Amount(weight)
}

func (g svgGraph) draw(n *query.Node, left int64, row int) {
	percent := func(weight int64) float64 { return 100 * float64(weight) / float64(max(1, g.Total)) }
	name, where := xmlText(n.Name), ""
	if n.Place.File != "" {
		where = xmlText(fmt.Sprintf(" %s:%d", n.Place.File, n.Place.Line))
	}
	fmt.Fprintf(g.w, `<svg x="%.4f%%" y="%d" width="%.4f%%" height="17" data-left="%d" data-weight="%d">`,
		percent(left), svgTop+svgRow*row, percent(n.Total), left, n.Total)
	fmt.Fprintf(g.w, `<title>%s%s (%s, %.2f%%)</title><rect width="100%%" height="17" fill="%s"/><text x="3" y="13">%[1]s</text></svg>`+"\n",
		name, where, g.amount(n.Total), percent(n.Total), svgFill(n.Kind, n.Name))
	for _, child := range n.Children {
		if g.shows(child) {
			g.draw(child, left, row+1)
		}
		left += child.Total
	}
}

func svgFill(kind recorder.FrameKind, name string) string {
	h := svgHues[kind]
	return fmt.Sprintf("hsl(%d,%d%%,%d%%)", h.hue, h.saturation, 62+crc32.ChecksumIEEE([]byte(name))%18)
}

func xmlText(s string) string {
	var out strings.Builder
	_ = xml.EscapeText(&out, []byte(s)) // a Builder takes every write
	return out.String()
}
