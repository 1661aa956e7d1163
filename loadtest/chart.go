package loadtest

import (
	"fmt"
	"html"
	"math"
	"strconv"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth  = 880
	plotLeft    = 324
	plotRight   = 740
	plotTop     = 64
	rowHeight   = 22
	groupHeight = 30
)

// FormatMS writes a time in milliseconds with about three digits.
func FormatMS(ms float64) string {
	decimals := 0
	if ms < 10 {
		decimals = 2
	} else if ms < 100 {
		decimals = 1
	}
	return strconv.FormatFloat(ms, 'f', decimals, 64)
}

// axis places times on a logarithmic scale, between two powers of ten.
type axis struct{ low, high float64 }

func newAxis(all []Series) axis {
	a := axis{low: 1, high: 2}
	for _, s := range all {
		if s.P50 > 0 {
			a.low, a.high = min(a.low, math.Floor(math.Log10(s.P50))), max(a.high, math.Ceil(math.Log10(s.P99)))
		}
	}
	return a
}

func (a axis) x(ms float64) float64 {
	return plotLeft + (plotRight-plotLeft)*(math.Log10(ms)-a.low)/(a.high-a.low)
}

// Chart draws each series as a dot at its p50 and a line to its p99, in SVG. Those that muted
// names, such as peers, are grey.
func Chart(title, subtitle string, all []Series, muted func(Series) bool) []byte {
	scale, y, group := newAxis(all), plotTop, ""
	var rows strings.Builder
	for _, s := range all {
		if s.Group != group {
			y, group = y+groupHeight, s.Group
			fmt.Fprintf(&rows, `<text x="16" y="%d" font-weight="bold">%s</text>`+"\n", y, html.EscapeString(group))
		}
		y += rowHeight
		figures, colour := FormatMS(s.P50)+" / "+FormatMS(s.P99), "#1a66c9"
		if muted(s) {
			colour = "#80868f"
		}
		if s.Failed > 0 {
			figures, colour = fmt.Sprintf("%d failed", s.Failed), "#c9302c"
		}
		fmt.Fprintf(&rows, `<text x="28" y="%d">%s</text><text x="%d" y="%[1]d" text-anchor="end">%[4]s</text>`+"\n",
			y, html.EscapeString(s.Name), chartWidth-16, figures)
		if s.P50 > 0 {
			fmt.Fprintf(&rows, `<path d="M%.1f %dH%.1fm0 -4v8" fill="none" stroke="%s" stroke-width="2"/><circle cx="%.1[1]f" cy="%[2]d" r="5" fill="%[4]s"/>`+"\n",
				scale.x(s.P50), y-4, scale.x(s.P99), colour)
		}
	}

	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>%[3]s</title><rect width="100%%" height="100%%" fill="#fff"/>
<text x="16" y="28" font-size="17" font-weight="bold">%[3]s</text><text x="16" y="48" fill="#59636e">%[4]s</text>
<text x="%[5]d" y="%[6]d" text-anchor="end" fill="#59636e">p50 / p99, ms</text>
`, chartWidth, y+48, html.EscapeString(title), html.EscapeString(subtitle), chartWidth-16, plotTop+groupHeight)
	for power := scale.low; power <= scale.high; power++ {
		ms := math.Pow(10, power)
		label := fmt.Sprintf("%g ms", ms)
		if ms >= 1000 {
			label = fmt.Sprintf("%g s", ms/1000)
		}
		svg = fmt.Appendf(svg, `<path d="M%.1f %dV%d" stroke="#d8dee4"/><text x="%.1[1]f" y="%[4]d" text-anchor="middle" fill="#59636e">%[5]s</text>`+"\n",
			scale.x(ms), plotTop+16, y+14, y+32, label)
	}
	return fmt.Appendf(svg, "%s</svg>\n", rows.String())
}

// Chart draws the report.
func (r *Report) Chart() []byte {
	subtitle := fmt.Sprintf("Torpor %s on %s (%s). Time to the first byte: a dot at p50, a line to p99.", r.Server.Version, r.Server.VMM, r.Server.Accel)
	return Chart("Load test of "+r.Source.Name, subtitle, r.Series, func(Series) bool { return false })
}
