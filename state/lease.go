package state

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"torpor/app"
)

const nodeFormat = 1

var (
	//go:embed leases.lua
	leasesSource string
	//go:embed renew.lua
	renewSource string

	leaseKeys   = []string{"torpor:leases", "torpor:era"} // hashes: node -> lease; history and began
	renewScript = redis.NewScript(leasesSource + renewSource)
	nodesScript = redis.NewScript(leasesSource + `
local found = {settled(ARGV[1]) and 'settled' or ''}
for _, stored in ipairs(redis.call('HVALS', leases)) do
  local lease = cjson.decode(stored)
  if lease.ends > now or lease.alone then table.insert(found, lease.node) end
end
return found`)
	takeOverScript = redis.NewScript(leasesSource + `
if held(ARGV[4]) or not settled(ARGV[5]) then return {'leased', ''} end
` + putSource)
)

// ErrLeased refuses a takeover from a node that may still hold its lease.
var ErrLeased = errors.New("its node may still hold its lease")

// Node is what a server says of itself in its lease.
type Node struct {
	Format int    `json:"format"`
	Name   string `json:"name"`
	// Address is where the other nodes reach it. A server that is in no cluster has none.
	Address string `json:"address,omitempty"`
	// Serving is false while it starts and stops.
	Serving      bool     `json:"serving,omitempty"`
	Draining     bool     `json:"draining,omitempty"`
	MemoryBudget app.Size `json:"memory_budget,omitempty"`
	MemoryFree   app.Size `json:"memory_free,omitempty"`
}

// Renewal is Redis's answer to Renew. Its times are in milliseconds, by Redis's clock.
type Renewal struct {
	// Rival names the node whose lease, which runs until Ends, stands in the way.
	Rival string `json:"rival"`
	Ends  int64  `json:"ends"`
	// Since changes after each break in the lease, and each time that Redis may have lost writes.
	Since int64 `json:"since"`
	// Era is how long ago Redis may last have lost writes.
	Era int64 `json:"era"`
}

// Renew takes or extends a node's lease; a time of zero gives it up. Holder tells apart two
// servers of one name. A server with no address shares Redis with no other.
func (c *Catalog) Renew(ctx context.Context, node Node, holder string, d time.Duration) (r Renewal, err error) {
	node.Format = nodeFormat
	described, err := json.Marshal(node)
	if err != nil {
		return r, err
	}
	reply, err := renewScript.Run(ctx, c.redis, leaseKeys, node.Name, holder, d.Milliseconds(), node.Address == "", described).Text()
	if err != nil {
		return r, unavailable(err)
	}
	return r, json.Unmarshal([]byte(reply), &r)
}

// Nodes returns the nodes that hold a lease, and every server that last ran in no cluster.
// Only if settled may the asking node take the others for dead.
func (c *Catalog) Nodes(ctx context.Context, asking string) (nodes []Node, settled bool, err error) {
	reply, err := nodesScript.Run(ctx, c.redis, leaseKeys, asking).StringSlice()
	if err != nil {
		return nil, false, unavailable(err)
	}
	nodes = make([]Node, len(reply)-1)
	for i, described := range reply[1:] {
		if nodes[i], err = decodeNode([]byte(described)); err != nil {
			return nil, false, err
		}
	}
	return nodes, reply[0] != "", nil
}

func decodeNode(data []byte) (node Node, err error) {
	if err = json.Unmarshal(data, &node); node.Format > nodeFormat {
		return Node{}, fmt.Errorf("the node %s runs a newer Torpor: upgrade this one", node.Name)
	}
	return node, err
}

// TakeOver is Update for an app whose node is dead, by the node taker. The check of the lease
// and the write are one step, so an owner that renews and then catches up misses no takeover.
func (c *Catalog) TakeOver(ctx context.Context, id, taker string, change func(*app.Record) error) (*app.Record, error) {
	e, err := c.changeBy(ctx, recordKey(id), editRecord(id, change), func(old entry, args ...any) *redis.Cmd {
		keys := append(putKeys[:len(putKeys):len(putKeys)], leaseKeys...)
		return takeOverScript.Run(ctx, c.redis, keys, append(args, old.Record.Node, taker)...)
	})
	return e.Record, err
}
