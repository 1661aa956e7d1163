package network

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// passFirewalls adds or removes the only rules that are outside Torpor's own tables. A
// packet must be accepted by every table, and Docker and ufw drop what is forwarded by
// default. The rules go last in such a chain, so the operator's explicit ones still hold,
// and they are simple enough for iptables to list.
func passFirewalls(pass bool) error {
	batch := &nftables.Conn{}
	chains, err := batch.ListChains()
	if err != nil {
		return err
	}
	for _, c := range chains {
		if c.Hooknum == nil || *c.Hooknum != *nftables.ChainHookForward ||
			c.Table.Family != nftables.TableFamilyIPv4 && c.Table.Family != nftables.TableFamilyINet {
			continue
		}
		drops := c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop
		if pass && !drops {
			continue
		}
		rules, err := batch.GetRules(c.Table, c)
		if err != nil {
			return fmt.Errorf("read chain %s of table %s: %w", c.Name, c.Table.Name, err)
		}
		for _, match := range []clause{from(linkPrefix), to(linkPrefix)} {
			ours := slices.DeleteFunc(slices.Clone(rules), func(r *nftables.Rule) bool { return !accepts(r, match) })
			if pass && len(ours) == 0 {
				chain{batch, c}.rule(match, clause{&expr.Counter{}}, accept)
			}
			for _, rule := range ours {
				if !pass {
					if err := batch.DelRule(rule); err != nil {
						return err
					}
				}
			}
		}
	}
	return batch.Flush()
}

// accepts knows a rule by its shape, which survives iptables-save and iptables-restore.
func accepts(rule *nftables.Rule, match clause) bool {
	shape := slices.DeleteFunc(slices.Clone(rule.Exprs), func(e expr.Any) bool {
		_, counter := e.(*expr.Counter)
		return counter
	})
	return reflect.DeepEqual(clause(shape), slices.Concat(match, accept))
}
