package seeds

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go"
)

// classify gives S3's errors the meanings that callers act on.
func classify(name string, err error) error {
	if err == nil {
		return nil
	}
	var status int
	var code string
	if response, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		status = response.HTTPStatusCode()
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		code = api.ErrorCode()
	}
	switch {
	case code == "NoSuchKey":
		return fmt.Errorf("%s: %w", name, ErrNotFound)
	case status == http.StatusPreconditionFailed, status == http.StatusConflict:
		return fmt.Errorf("%s: %w", name, ErrConflict)
	case status == http.StatusRequestedRangeNotSatisfiable:
		return fmt.Errorf("%s is too short: %w", name, ErrCorrupt)
	case status == http.StatusTooManyRequests, status == http.StatusRequestTimeout, code == "RequestTimeout":
	case status >= 300 && status < 500, status == http.StatusNotImplemented:
		return fmt.Errorf("%s: %w: %w", name, errRefused, err)
	}
	return fmt.Errorf("%s: %w", name, err)
}

var errStalled = errors.New("S3 stopped answering")

// watchdog ends a request that has moved no bytes for a while, however long it takes in all.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	limit  time.Duration
}

func watch(ctx context.Context, limit time.Duration) *watchdog {
	w := &watchdog{limit: limit}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(limit, func() { w.cancel(errStalled) })
	return w
}

func (w *watchdog) Write(p []byte) (int, error) {
	w.timer.Reset(w.limit)
	return len(p), nil
}

// finish returns the meaning of the request's error.
func (w *watchdog) finish(name string, err error) error {
	if err != nil && errors.Is(context.Cause(w.ctx), errStalled) {
		err = errStalled
	}
	w.timer.Stop()
	w.cancel(nil)
	return classify(name, err)
}
