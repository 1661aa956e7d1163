package cluster

import (
	"testing"

	"torpor/state"
)

func TestPlacementPrefersTheDataAndThenFreeMemory(t *testing.T) {
	nodes := []state.Node{
		{Name: "data", Serving: true, MemoryBudget: 100, MemoryFree: 20},
		{Name: "small", Serving: true, MemoryBudget: 50, MemoryFree: 50},
		{Name: "twin", Serving: true, MemoryBudget: 50, MemoryFree: 50},
		{Name: "drained", Serving: true, Draining: true, MemoryBudget: 900, MemoryFree: 900},
		{Name: "stopping", MemoryBudget: 900, MemoryFree: 900},
	}
	for what, c := range map[string]struct {
		got  state.Node
		want string
	}{
		"room where the data is":   {choose(nodes, 20, "data"), "data"},
		"no room there":            {choose(nodes, 21, "data"), "small"},
		"no data anywhere":         {choose(nodes, 1, ""), "small"},
		"data on a drained node":   {choose(nodes, 1, "drained"), "small"},
		"too large for the freest": {choose(nodes, 60, ""), "data"},
		"no node takes apps":       {choose(nodes[3:], 1, ""), ""},
	} {
		if c.got.Name != c.want {
			t.Errorf("with %s: got %q, want %q", what, c.got.Name, c.want)
		}
	}
}
