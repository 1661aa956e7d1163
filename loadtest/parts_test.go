package loadtest

import (
	"bytes"
	"encoding/xml"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"torpor/app"
	"torpor/internal/check"
)

func TestPercentilesAreMeasuredTimes(t *testing.T) {
	for n, want := range map[int]Spread{0: {}, 1: {1, 1, 1}, 4: {2, 4, 4}, 1000: {500, 990, 1000}} {
		var times []float64
		for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(n) {
			times = append(times, float64(i+1))
		}
		if got := spread(times); got != want {
			t.Errorf("of 1 to %d: got %+v, want %+v", n, got, want)
		}
	}
}

func TestFailuresAreCountedAndNotTimed(t *testing.T) {
	var r recorder
	r.add("g", "n", sample{took: 10 * time.Millisecond, stages: []app.Stage{{Name: "load", MS: 4}}}, nil)
	r.add("g", "n", sample{}, errors.New("first"))
	r.add("g", "n", sample{}, errors.New("second"))
	got := r.series()[0]
	if got.Count != 3 || got.Failed != 2 || got.Error != "first" || got.P50 != 10 ||
		!slices.Equal(got.Stages, []Stage{{"load", Spread{4, 4, 4}}, {answerStage, Spread{6, 6, 6}}}) {
		t.Errorf("got %+v", got)
	}
}

func TestAStallCountsAgainstEveryRequestThatItHeldUp(t *testing.T) {
	const requests = 20
	var arrived atomic.Int64
	all := make(chan struct{})
	// A generator that waited for an answer before its next request would never get one.
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if arrived.Add(1) == requests {
			close(all)
		}
		<-all
	}))
	defer server.Close()
	r := &run{Options: Options{Rate: requests, Duration: time.Second}}
	check.OK(t, r.atFixedRate(t.Context(), server.URL))
	if got := r.series()[0]; got.Count != requests || got.Failed != 0 || got.P50 < 450 || got.Max < 950 {
		t.Errorf("got %+v", got)
	}
}

func TestARedirectIsNotFollowedAndAnErrorIsAFailure(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" {
			http.Redirect(w, r, "/missing", http.StatusFound)
		} else {
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	check.Get(get(t.Context(), wakeTransport(), server.URL))(t)
	if _, err := get(t.Context(), wakeTransport(), server.URL+"/missing?pass=secret"); err == nil || err.Error() != "GET /missing answered 404" {
		t.Errorf("got %v", err)
	}
}

func TestADayHasExactlyItsRequestsInOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for i := range 50 {
		apps, requests := 1+i*i/10, 1+random.IntN(2000)
		plan := planDay(apps, requests)
		for _, times := range plan {
			if !slices.IsSorted(times) || len(times) > 0 && (times[0] < 0 || times[len(times)-1] >= dayLength) {
				t.Fatalf("%d apps, %d requests: %v", apps, requests, times)
			}
		}
		if got := len(slices.Concat(plan...)); got != requests || len(plan) != apps {
			t.Fatalf("got %d requests to %d apps, want %d to %d", got, len(plan), requests, apps)
		}
	}
}

func TestOptionsPastALimitAreRefusedBeforeAnyCall(t *testing.T) {
	for want, change := range map[string]func(*Options){
		"--apps must be from 1 to 1000": func(o *Options) { o.Apps = 1001 },
		"--rate must be":                func(o *Options) { o.Rate = 0 },
		"more than 1000000 requests":    func(o *Options) { o.Rate, o.Duration = 10_000, time.Hour },
		`--scenario cannot be "night"`:  func(o *Options) { o.Scenarios = []string{"night"} },
		"--states cannot be":            func(o *Options) { o.States = nil },
		"is not a path":                 func(o *Options) { o.Path = "http://other.test/" },
	} {
		o := Defaults()
		change(&o)
		if _, err := Run(t.Context(), nil, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTextInAChartStaysText(t *testing.T) {
	const name = `<a href="x">&`
	svg := Chart(name, name, []Series{{Group: name, Name: name, Spread: Spread{0.3, 2500, 2500}}, {Name: "none", Failed: 1}}, func(Series) bool { return false })
	found := 0
	for decoder := xml.NewDecoder(bytes.NewReader(svg)); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			break
		}
		check.OK(t, err)
		if text, ok := token.(xml.CharData); ok && string(text) == name {
			found++
		}
	}
	if found != 5 || bytes.Contains(svg, []byte("Inf")) || bytes.Contains(svg, []byte("%!")) {
		t.Errorf("the name is there %d times: %s", found, svg)
	}
}

func FuzzParseStages(f *testing.F) {
	f.Add("wait;dur=0.01, load;dur=7.5")
	f.Add("a;dur=NaN,b;dur=-1,c;dur=Inf,,d")
	f.Fuzz(func(t *testing.T, header string) {
		for _, stage := range parseStages(header) {
			if !(stage.MS >= 0 && stage.MS <= app.Milliseconds(requestPatience)) {
				t.Errorf("got %v", stage)
			}
		}
	})
}
