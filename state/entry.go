package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"torpor/app"
)

const entryFormat = 1

// tombstoneLife is how long a deletion is remembered, so that a stale copy cannot undo it.
const tombstoneLife = 30 * 24 * time.Hour

// entry is one version of a record or token, as Redis and the mirror keep it. With neither,
// it is a tombstone: only a tombstone, never an absence, deletes anything.
type entry struct {
	Format int    `json:"format"`
	Key    string `json:"key"`
	// Rev is the time of the write in microseconds, and grows with each version. Of two
	// copies, wherever they come from, the one with the higher Rev is right.
	Rev uint64 `json:"rev,string"`
	// Claims are what no other entry may have, worded for the error that says so.
	Claims []string    `json:"claims,omitempty"`
	Record *app.Record `json:"record,omitempty"`
	Token  *Token      `json:"token,omitempty"`
}

const recordPrefix = "apps/"

func recordKey(id string) string { return recordPrefix + id }
func tokenKey(id string) string  { return "tokens/" + id }

func decodeEntry(data []byte) (entry, error) {
	var e entry
	err := json.Unmarshal(data, &e)
	switch {
	case e.Format > entryFormat:
		return entry{}, fmt.Errorf("the record %s was stored by a newer Torpor: upgrade this one", e.Key)
	case err != nil:
		return entry{}, fmt.Errorf("a stored record is damaged: %w", err)
	case e.Format < 1 || e.Key == "":
		return entry{}, errors.New("a stored record is damaged: it has no format or key")
	}
	return e, nil
}

func (e entry) encode() ([]byte, error) {
	e.Format, e.Claims = entryFormat, e.claims()
	return json.Marshal(e)
}

// clone returns a copy that shares nothing with e.
func (e entry) clone() (entry, error) {
	if e.Rev == 0 {
		return e, nil
	}
	data, err := e.encode()
	if err != nil {
		return entry{}, err
	}
	return decodeEntry(data)
}

func (e entry) claims() []string {
	if e.Token != nil {
		return []string{fmt.Sprintf("the token name %q", e.Token.Name)}
	}
	if !live(e.Record) {
		return nil
	}
	claims := []string{fmt.Sprintf("the app name %q", e.Record.Name)}
	for _, domain := range e.Record.Domains {
		claims = append(claims, fmt.Sprintf("the domain %q", domain))
	}
	for _, port := range e.Record.Ports {
		claims = append(claims, fmt.Sprintf("the TCP port %d", port.Listen.Port()))
	}
	return claims
}

func live(rec *app.Record) bool { return rec != nil && rec.Removed.IsZero() }

func (e entry) expired() bool {
	return e.Record == nil && e.Token == nil && time.Since(time.UnixMicro(int64(e.Rev))) > tombstoneLife
}

// generations lists the manifests that must outlive garbage collection for e's sake.
func (e entry) generations() []string {
	if e.Record == nil {
		return nil
	}
	all := []string{e.Record.Release.Generation}
	for _, note := range e.Record.History {
		all = append(all, note.Generation)
	}
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(g string) bool { return g == "" })
}

// withChanged returns e with its record's Changed flag as given.
func (e entry) withChanged(changed bool) entry {
	if e.Record != nil {
		rec := *e.Record
		rec.Changed = changed
		e.Record = &rec
	}
	return e
}
