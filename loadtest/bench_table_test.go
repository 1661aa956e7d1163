//go:build bench

package loadtest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"torpor/internal/check"
)

// table is Markdown, ready for docs/performance.md.
type table struct {
	title string
	rows  [][]string
}

func newTable(title string, header ...string) *table { return &table{title, [][]string{header}} }

func newTargets(title string) *table { return newTable(title, "measure", "result", "target", "") }

func (tb *table) row(cells ...string) { tb.rows = append(tb.rows, cells) }

// info adds a figure that has no target to a table of targets.
func (tb *table) info(measure, result string) { tb.row(measure, result, "", "") }

func (tb *table) judge(measure, result, target string, met bool) {
	tb.row(measure, result, target, map[bool]string{true: "met", false: "**MISSED**"}[met])
}

func (tb *table) atMost(measure string, value, limit float64, unit string) {
	tb.judge(measure, strings.TrimSpace(FormatMS(value)+" "+unit), strings.TrimSpace(fmt.Sprintf("at most %g %s", limit, unit)), value <= limit)
}

// ratio judges one time against another, in milliseconds.
func (tb *table) ratio(measure string, a, b, limit float64) {
	tb.judge(measure, quotient(a, b), fmt.Sprintf("at most %g", limit), a <= limit*b)
}

func quotient(a, b float64) string {
	return fmt.Sprintf("%.3g (%s ÷ %s ms)", a/b, FormatMS(a), FormatMS(b))
}

func (s Spread) pair() string { return FormatMS(s.P50) + " / " + FormatMS(s.P99) }

func (tb *table) String() string {
	text := "**" + tb.title + "**\n\n"
	for i, cells := range tb.rows {
		text += "| " + strings.Join(cells, " | ") + " |\n"
		if i == 0 {
			text += strings.Repeat("|---", len(cells)) + "|\n"
		}
	}
	return text + "\n"
}

// publish prints the tables that have rows, and saves them under the test's name.
func publish(t *testing.T, tables ...*table) {
	t.Helper()
	var text string
	for _, tb := range tables {
		if len(tb.rows) > 1 {
			text += tb.String()
		}
	}
	fmt.Print("\n", text)
	save(t, ".md", []byte(text))
}

// save writes a result into BENCH_OUT.
func save(t *testing.T, suffix string, data []byte) {
	t.Helper()
	dir := cmp.Or(os.Getenv("BENCH_OUT"), "../bin/bench")
	name := strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(t.Name(), "TestBench"), "/", "-"))
	check.OK(t, os.MkdirAll(dir, 0o755))
	check.OK(t, os.WriteFile(filepath.Join(dir, name+suffix), data, 0o644))
}
