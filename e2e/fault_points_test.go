package e2e

import (
	"bufio"
	"net"
	"sync/atomic"
	"testing"

	"torpor/internal/check"
	"torpor/internal/failpoint"
	"torpor/internal/torportest"
)

// pointWatch stops a server at a labelled point.
type pointWatch struct {
	armed   atomic.Pointer[failpoint.Point]
	reached chan net.Conn // the server waits at the armed point until this is closed
}

// watchPoints must come before the server starts.
func watchPoints(t *testing.T, s *torportest.Server) *pointWatch {
	w, points := &pointWatch{reached: make(chan net.Conn, 1)}, check.Get(net.Listen("unix", "@"+t.Name()))(t)
	t.Cleanup(func() { points.Close() })
	s.Env = append(s.Env, failpoint.Variable+"=@"+t.Name())
	go w.answer(points)
	return w
}

func (w *pointWatch) arm(point failpoint.Point) { w.armed.Store(&point) }

func (w *pointWatch) answer(points net.Listener) {
	for {
		conn, err := points.Accept()
		if err != nil {
			return
		}
		line, _ := bufio.NewReader(conn).ReadString('\n') // a killed server sends none
		if armed := w.armed.Load(); armed != nil && string(*armed)+"\n" == line && w.armed.CompareAndSwap(armed, nil) {
			w.reached <- conn
		} else {
			conn.Close()
		}
	}
}
