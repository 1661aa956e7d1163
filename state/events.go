package state

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"torpor/app"
	"torpor/internal/wait"
)

const (
	eventsKept     = 200    // for each app
	eventsQueued   = 20_000 // for all apps, while Redis is down
	eventTextLimit = 4096
)

type queuedEvent struct {
	id    string
	event app.Event
}

type eventQueue struct {
	added    chan struct{}
	flushing sync.Mutex // keeps batches in order

	mu      sync.Mutex // guards pending
	pending []queuedEvent
}

func (q *eventQueue) edit(fn func([]queuedEvent) []queuedEvent) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pending = fn(q.pending)
	q.pending = q.pending[max(0, len(q.pending)-eventsQueued):]
	if len(q.pending) > 0 {
		select {
		case q.added <- struct{}{}:
		default:
		}
	}
}

// AddEvent notes something that happened to an app. It never blocks; through a long outage
// of Redis the oldest events are dropped.
func (c *Catalog) AddEvent(id string, event app.Event) {
	if event.Time.IsZero() {
		event.Time = time.Now()
	}
	if len(event.Message) > eventTextLimit {
		event.Message = strings.ToValidUTF8(event.Message[:eventTextLimit], "") + "…"
	}
	c.events.edit(func(pending []queuedEvent) []queuedEvent { return append(pending, queuedEvent{id, event}) })
}

// Events returns an app's latest events, oldest first.
func (c *Catalog) Events(ctx context.Context, id string) ([]app.Event, error) {
	if err := c.flushEvents(ctx); err != nil {
		return nil, err
	}
	stored, err := c.redis.LRange(ctx, eventsKey+id, 0, -1).Result()
	if err != nil {
		return nil, unavailable(err)
	}
	events := make([]app.Event, len(stored))
	for i, data := range stored {
		if err := json.Unmarshal([]byte(data), &events[i]); err != nil {
			return nil, fmt.Errorf("a stored event is damaged: %w", err)
		}
	}
	return events, nil
}

// sendEvents waits a little before each batch, so that Redis's fsync is shared by many events
// and does not compete with the wake that caused one.
func (c *Catalog) sendEvents(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.events.added:
			if wait.For(ctx, 250*time.Millisecond) == nil {
				_ = c.flushEvents(context.WithoutCancel(ctx)) // a failed batch is queued again
			}
		}
	}
}

func (c *Catalog) flushEvents(ctx context.Context) error {
	c.events.flushing.Lock()
	defer c.events.flushing.Unlock()
	var batch []queuedEvent
	c.events.edit(func(pending []queuedEvent) []queuedEvent {
		batch = pending
		return nil
	})
	tx := c.redis.TxPipeline()
	for _, queued := range batch {
		if data, err := json.Marshal(queued.event); err == nil {
			tx.RPush(ctx, eventsKey+queued.id, data)
			tx.LTrim(ctx, eventsKey+queued.id, -eventsKept, -1)
		}
	}
	_, err := tx.Exec(ctx)
	if err != nil {
		c.events.edit(func(pending []queuedEvent) []queuedEvent { return append(batch, pending...) })
	}
	return unavailable(err)
}

func (c *Catalog) dropEvents(ctx context.Context, id string) error {
	c.events.flushing.Lock()
	defer c.events.flushing.Unlock()
	c.events.edit(func(pending []queuedEvent) []queuedEvent {
		return slices.DeleteFunc(pending, func(q queuedEvent) bool { return q.id == id })
	})
	return unavailable(c.redis.Del(ctx, eventsKey+id).Err())
}
