package api

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"torpor/gateway/api/client"
	"torpor/state"
)

func (s *Server) liveNodes(ctx context.Context) []state.Node {
	if s.Cluster != nil {
		return s.Cluster.Nodes(ctx)
	}
	usage := s.Manager.Usage()
	return []state.Node{{Name: s.Info.Node, Serving: true, MemoryBudget: usage.MemoryBudget, MemoryFree: usage.MemoryBudget - usage.MemoryUsed}}
}

func (s *Server) describeNodes(ctx context.Context) map[string]client.Node {
	s.catchUp(ctx)
	nodes := map[string]client.Node{}
	for _, rec := range s.Catalog.All() {
		if rec.Removed.IsZero() {
			nodes[rec.Node] = client.Node{Name: rec.Node, State: client.NodeDown, Apps: nodes[rec.Node].Apps + 1}
		}
	}
	for _, live := range s.liveNodes(ctx) {
		node := client.Node{
			Name: live.Name, State: client.NodeUp, Address: live.Address, Apps: nodes[live.Name].Apps,
			MemoryBudgetBytes: int64(live.MemoryBudget), MemoryFreeBytes: int64(live.MemoryFree),
		}
		switch {
		case !live.Serving:
			node.State = client.NodeBusy
		case live.Draining && node.Apps > 0:
			node.State = client.NodeDraining
		case live.Draining:
			node.State = client.NodeDrained
		}
		nodes[live.Name] = node
	}
	return nodes
}

func (s *Server) nodes(c echo.Context) error {
	byName := func(a, b client.Node) int { return strings.Compare(a.Name, b.Name) }
	return replyList(c, slices.SortedFunc(maps.Values(s.describeNodes(ctxOf(c))), byName), nil)
}

// onNode has the node that the path names carry out a call.
func (s *Server) onNode(handle echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		if s.Cluster == nil {
			return invalid(errors.New("this server is in no cluster: `torpor serve --peer-listen` makes one"))
		}
		return s.atNode(c, param(c, "name"), handle)
	}
}

func (s *Server) drain(c echo.Context) error {
	return stream(c, func(progress io.Writer) (client.Node, error) {
		err := s.Cluster.Drain(ctxOf(c), progress)
		return s.describeNodes(ctxOf(c))[s.Info.Node], err
	})
}

func (s *Server) undrain(c echo.Context) error {
	if err := s.Cluster.Undrain(ctxOf(c)); err != nil {
		return err
	}
	return c.JSON(http.StatusOK, s.describeNodes(ctxOf(c))[s.Info.Node])
}
