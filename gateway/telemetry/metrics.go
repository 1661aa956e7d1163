package telemetry

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"torpor/app"
)

// metrics has no label that an app or a visitor chooses, so the number of series is fixed.
type metrics struct {
	registry      *prometheus.Registry
	requests      [5]prometheus.Counter // by class of status, resolved once for the warm path
	duration      prometheus.Histogram
	bytes         prometheus.Counter
	wakes, stages *prometheus.HistogramVec
}

func newMetrics(apps func() []app.Status) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if apps != nil {
		registry.MustRegister(appCollector(apps))
	}
	with := promauto.With(registry)
	seconds := func(name, help string) prometheus.HistogramOpts {
		return prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.0005, 2, 17)}
	}
	m := &metrics{
		registry: registry,
		duration: with.NewHistogram(seconds("torpor_request_duration_seconds", "Time from a request's headers to the end of its response.")),
		bytes:    with.NewCounter(prometheus.CounterOpts{Name: "torpor_response_bytes_total", Help: "Bytes of response bodies sent."}),
		wakes:    with.NewHistogramVec(seconds("torpor_wake_duration_seconds", "Length of a wake, once for each request that waited for it."), []string{"from"}),
		stages:   with.NewHistogramVec(seconds("torpor_wake_stage_duration_seconds", "Length of a wake's stage, once for each request that waited for it."), []string{"from", "stage"}),
	}
	requests := with.NewCounterVec(prometheus.CounterOpts{Name: "torpor_requests_total", Help: "Requests answered, by class of status."}, []string{"code"})
	for i := range m.requests {
		m.requests[i] = requests.WithLabelValues(strconv.Itoa(i+1) + "xx")
	}
	return m
}

// Handler serves the metrics to Prometheus.
func (m *metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}

func (m *metrics) count(r *Request) {
	m.requests[min(max(r.Status/100, 1), 5)-1].Inc()
	m.bytes.Add(float64(r.Bytes))
	if r.Status != http.StatusSwitchingProtocols { // a tunnel's life is no latency
		m.duration.Observe(r.Duration.Seconds())
	}
	if r.Wake == nil {
		return
	}
	total := 0.0
	for _, stage := range r.Wake.Stages {
		total += stage.MS
		m.stages.WithLabelValues(r.Wake.From, stage.Name).Observe(stage.MS / 1000)
	}
	m.wakes.WithLabelValues(r.Wake.From).Observe(total / 1000)
}

var (
	appsDesc   = prometheus.NewDesc("torpor_apps", "Apps, by state.", []string{"state"}, nil)
	memoryDesc = prometheus.NewDesc("torpor_app_memory_bytes", "Guest memory that apps are given, by their state.", []string{"state"}, nil)
	diskDesc   = prometheus.NewDesc("torpor_app_disk_bytes", "Local disk that apps own, by their state.", []string{"state"}, nil)
)

type appCollector func() []app.Status

func (appCollector) Describe(out chan<- *prometheus.Desc) {
	out <- appsDesc
	out <- memoryDesc
	out <- diskDesc
}

func (list appCollector) Collect(out chan<- prometheus.Metric) {
	count, memory, disk := map[app.State]int64{}, map[app.State]int64{}, map[app.State]int64{}
	for _, status := range list() {
		count[status.State]++
		memory[status.State] += status.MemoryBytes
		disk[status.State] += status.DiskBytes
	}
	for desc, sums := range map[*prometheus.Desc]map[app.State]int64{appsDesc: count, memoryDesc: memory, diskDesc: disk} {
		for _, state := range []app.State{app.Running, app.Paused, app.Hibernated, app.Archived, app.Failed} {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(sums[state]), string(state))
		}
	}
}
