package loadtest

import (
	"math"
	"slices"
	"sync"
	"time"

	"torpor/app"
)

// Series sums up the requests of one kind. Times are in milliseconds, of those that succeeded.
type Series struct {
	Group  string `json:"group"`
	Name   string `json:"name"`
	Count  int    `json:"count"`
	Failed int    `json:"failed"`
	Error  string `json:"error,omitempty"` // the first
	Spread
	Stages []Stage `json:"stages,omitempty"`
}

// Spread describes a set of times.
type Spread struct {
	P50 float64 `json:"p50_ms"`
	P99 float64 `json:"p99_ms"`
	Max float64 `json:"max_ms"`
}

// Stage is one step of a series' wakes.
type Stage struct {
	Name string `json:"name"`
	Spread
}

// spread takes percentiles by nearest rank, so each is a time that was measured.
func spread(times []float64) Spread {
	if len(times) == 0 {
		return Spread{}
	}
	sorted := slices.Sorted(slices.Values(times))
	rank := func(percent int) float64 { return sorted[(len(sorted)*percent+99)/100-1] }
	return Spread{P50: rank(50), P99: rank(99), Max: rank(100)}
}

// sample is one timed request.
type sample struct {
	took   time.Duration
	from   string      // the state that it woke the app from, if any
	stages []app.Stage // the server's
	body   string      // its beginning
}

// answerStage is what follows the server's stages: the app's work, and the way there and back.
const answerStage = "answer"

func (s sample) allStages() []app.Stage {
	if len(s.stages) == 0 {
		return nil
	}
	rest := app.Milliseconds(s.took)
	for _, stage := range s.stages {
		rest -= stage.MS
	}
	return append(slices.Clone(s.stages), app.Stage{Name: answerStage, MS: max(math.Round(rest*1000)/1000, 0)})
}

// recorder collects samples from any goroutine. Series keep the order in which they were first named.
type recorder struct {
	mu      sync.Mutex
	buckets []*bucket
}

type bucket struct {
	Series
	samples []sample
}

// bucket is called with mu held.
func (r *recorder) bucket(group, name string) *bucket {
	for _, b := range r.buckets {
		if b.Group == group && b.Name == name {
			return b
		}
	}
	r.buckets = append(r.buckets, &bucket{Series: Series{Group: group, Name: name}})
	return r.buckets[len(r.buckets)-1]
}

// order fixes the places of series, whichever gets a sample first.
func (r *recorder) order(group string, names ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range names {
		r.bucket(group, name)
	}
}

func (r *recorder) add(group, name string, s sample, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.bucket(group, name)
	if b.Count++; err == nil {
		b.samples = append(b.samples, s)
	} else if b.Failed++; b.Error == "" {
		b.Error = err.Error()
	}
}

func (r *recorder) series() []Series {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := []Series{}
	for _, b := range r.buckets {
		if b.Count > 0 {
			all = append(all, b.summary())
		}
	}
	return all
}

func (b *bucket) summary() Series {
	series := b.Series
	var totals []float64
	stages := map[string][]float64{}
	for _, s := range b.samples {
		totals = append(totals, app.Milliseconds(s.took))
		for _, stage := range s.allStages() {
			if stages[stage.Name] == nil {
				series.Stages = append(series.Stages, Stage{Name: stage.Name})
			}
			stages[stage.Name] = append(stages[stage.Name], stage.MS)
		}
	}
	series.Spread = spread(totals)
	for i, stage := range series.Stages {
		series.Stages[i].Spread = spread(stages[stage.Name])
	}
	return series
}
