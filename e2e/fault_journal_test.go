package e2e

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"torpor/internal/torportest"
)

// journal is a file in an app, to which a client appends numbered records with an fsync each.
type journal struct {
	app, path string
	sent      int
	acked     []int
}

// write appends the next record. It tries once, so a record that is there twice was delivered twice.
func (j *journal) write(s *torportest.Server) error {
	j.sent++
	res, err := s.Send(http.MethodPost, j.app, j.path, strings.NewReader(fmt.Sprintln(j.sent)))
	if err != nil {
		return err
	} else if res.Status != http.StatusOK {
		return fmt.Errorf("record %d of %s: %d %.200s", j.sent, j.app, res.Status, res.Body)
	}
	j.acked = append(j.acked, j.sent)
	return nil
}

// writeUntil returns the first failure, once stop is closed.
func (j *journal) writeUntil(s *torportest.Server, stop <-chan struct{}) (failure error) {
	for {
		if err := j.write(s); failure == nil {
			failure = err
		}
		select {
		case <-stop:
			return failure
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (j *journal) check(t *testing.T, s *torportest.Server) {
	t.Helper()
	checkRecords(t, j.app, s.Get(j.app, j.path).Body, j.acked)
}

func checkRecords(t *testing.T, name, text string, acked []int) {
	t.Helper()
	found := map[int]bool{}
	for _, record := range strings.Fields(text) {
		n, err := strconv.Atoi(record)
		if err != nil || found[n] {
			t.Fatalf("%s has the record %.50q, which is damaged or there twice", name, record)
		}
		found[n] = true
	}
	for _, n := range acked {
		if !found[n] {
			t.Fatalf("%s has lost record %d, which it acknowledged", name, n)
		}
	}
}
