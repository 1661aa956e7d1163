package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"torpor/app"
	"torpor/gateway/api/client"
)

func wantsJSON(cmd *cobra.Command) bool { return flagText(cmd, "json") == "true" }

// report prints a result. Tabs in what show writes separate columns.
func report[T any](cmd *cobra.Command, result T, show func(io.Writer, T)) error {
	out := bufio.NewWriter(os.Stdout)
	if wantsJSON(cmd) {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return cmp.Or(encoder.Encode(result), out.Flush())
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	show(table, result)
	return cmp.Or(table.Flush(), out.Flush())
}

// row writes a line of a table. Cells can hold what guests and visitors sent, so nothing in
// them may steer the terminal.
func row(w io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = strings.Map(func(r rune) rune {
			if unicode.IsControl(r) {
				return ' '
			}
			return r
		}, cell)
	}
	fmt.Fprintln(w, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
}

// field writes a labelled value, unless it is empty.
func field(w io.Writer, label, value string) {
	for line := range strings.Lines(value) {
		row(w, label, strings.TrimRight(line, "\r\n"))
		label = ""
	}
}

func lines(w io.Writer, items []string) {
	for _, item := range items {
		row(w, item)
	}
}

func when(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return humanize.Time(t)
}

func size(bytes int64) string { return app.Size(bytes).String() }

func short(digest string) string { return digest[:min(len(digest), 12)] }

func choose(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

// showURL prints the address alone, so that a script can take it.
func showURL(w io.Writer, a client.App) { row(w, cmp.Or(a.Link, a.URL)) }

func showState(w io.Writer, a client.App) { row(w, a.Name+" is "+string(a.State)) }
