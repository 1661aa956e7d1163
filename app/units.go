package app

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes, written like "256MiB".
type Size int64

// Units of Size.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
)

// ParseSize reads a size such as "256MiB" or "2GB".
func ParseSize(text string) (Size, error) {
	n, err := humanize.ParseBytes(strings.TrimSpace(text))
	if err != nil || n > math.MaxInt64 {
		return 0, fmt.Errorf("%q is not a size: write it like \"512MiB\" or \"2GiB\"", text)
	}
	return Size(n), nil
}

func (s Size) String() string { return humanize.IBytes(uint64(s)) }

// Duration is a length of time, written like "30s", "7d" or "never".
type Duration time.Duration

// Never is the Duration that does not pass.
const Never Duration = math.MaxInt64

// ParseDuration reads a Go duration, a number of days such as "7d", or "never".
func ParseDuration(text string) (Duration, error) {
	plain := strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if plain == "never" {
		return Never, nil
	}
	if number, ok := strings.CutSuffix(plain, "d"); ok {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return Duration(time.Duration(days) * 24 * time.Hour), nil
		}
	}
	d, err := time.ParseDuration(plain)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a duration: write it like \"30s\", \"5m\", \"24h\", \"7d\" or \"never\"", text)
	}
	return Duration(d), nil
}

func (d Duration) String() string {
	if d == Never {
		return "never"
	}
	return time.Duration(d).String()
}

// MarshalText writes what ParseDuration reads.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText is ParseDuration.
func (d *Duration) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDuration(string(text))
	return err
}

// Milliseconds is how times are given in JSON.
func Milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
