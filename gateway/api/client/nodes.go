package client

import (
	"context"
	"io"
)

// The states of a Node.
const (
	NodeUp       = "up"
	NodeDraining = "draining"
	NodeDrained  = "drained"
	NodeBusy     = "starting or stopping"
	NodeDown     = "down"
)

// Node is one server of a cluster. One that is down is listed while it has apps.
type Node struct {
	Name              string `json:"name"`
	State             string `json:"state"`
	Address           string `json:"address"`
	Apps              int    `json:"apps"`
	MemoryBudgetBytes int64  `json:"memory_budget_bytes"`
	MemoryFreeBytes   int64  `json:"memory_free_bytes"`
}

// Nodes lists the nodes, by name.
func (c *Client) Nodes(ctx context.Context) ([]Node, error) {
	return call[[]Node](ctx, c, get("/nodes"))
}

// Drain moves a node's apps to the others, and keeps new ones off it.
func (c *Client) Drain(ctx context.Context, name string, progress io.Writer) (Node, error) {
	return follow[Node](ctx, c, progress, put("/nodes"+segment(name)+"/drain"))
}

// Undrain lets a node take apps again.
func (c *Client) Undrain(ctx context.Context, name string) (Node, error) {
	return call[Node](ctx, c, remove("/nodes"+segment(name)+"/drain"))
}
