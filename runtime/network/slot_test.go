package network

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/runtime/guest"
)

func TestDial_ReachesOnlyItsOwnGuest(t *testing.T) {
	n := newNetwork(t, Config{})
	listening, silent := newVM(t, n), newVM(t, n)
	listening.echo(":80")

	conn, err := listening.slot.Dial(within30s(t), 80)
	check.OK(t, err)
	defer conn.Close()
	sent := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		_, _ = conn.Write(sent)
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	if got := check.Get(io.ReadAll(conn))(t); !bytes.Equal(got[4:], sent) {
		t.Error("the echo differs from what was sent")
	}
	if _, err := silent.slot.Dial(within30s(t), 80); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("the other guest: got %v, want it refused", err)
	}
}

func TestDial_WaitsForTheVMMToOpenTheTap(t *testing.T) {
	slot := check.Get(newNetwork(t, Config{}).NewSlot(os.Getuid()))(t)
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := slot.Dial(brief, 80); !errors.Is(err, context.DeadlineExceeded) || slot.tapRunning.Load() {
		t.Fatalf("with no VMM: got %v, want to be still waiting for the tap", err)
	}
	plugIn(t, slot).echo(":80")
	check.Get(slot.Dial(within30s(t), 80))(t).Close()
}

func TestSlot_CloseLeavesNoLinkDescriptorOrGoroutine(t *testing.T) {
	n := newNetwork(t, Config{AppPorts: []int{80}, Serve: func(conn net.Conn, _ int) { conn.Close() }})
	descriptors := func() int { return len(check.Get(os.ReadDir("/proc/self/fd"))(t)) }
	files, goroutines := descriptors(), runtime.NumGoroutine()
	for range 5 {
		slot := check.Get(n.NewSlot(os.Getuid()))(t)
		check.OK(t, slot.Close())
		check.OK(t, slot.Close())
		if _, err := slot.Dial(t.Context(), 80); err == nil {
			t.Error("a closed slot dialled")
		}
	}
	testenv.Eventually(t, "all is released", func() bool {
		links := machine{n.router.ns, t}.sh("ip -o link | grep -c slot || true")
		return links == "0\n" && descriptors() <= files && runtime.NumGoroutine() <= goroutines
	})
}

func TestHasOutbound_FollowsOpenConnections(t *testing.T) {
	internet(t).echo(":443")
	hold := func(conn net.Conn, _ int) {
		defer conn.Close()
		_, _ = conn.Write(make([]byte, 4))
		_, _ = io.Copy(io.Discard, conn)
	}
	g := newVM(t, newNetwork(t, Config{AppPorts: []int{80}, Serve: hold}))
	g.echo(":80")
	defer check.Get(g.slot.Dial(within30s(t), 80))(t).Close()
	if g.slot.HasOutbound() {
		t.Error("a connection into the guest counts as outbound")
	}
	for _, addr := range []string{webServer + ":443", guest.Gateway + ":80"} {
		conn, _ := g.reach(addr)
		if !g.slot.HasOutbound() {
			t.Errorf("the connection to %s is not seen", addr)
		}
		conn.Close()
		testenv.Eventually(t, "the closed connection is forgotten", func() bool { return !g.slot.HasOutbound() })
	}
}

func BenchmarkDial(b *testing.B) {
	g := newVM(b, newNetwork(b, Config{}))
	g.echo(":80")
	for b.Loop() {
		conn := check.Get(g.slot.Dial(b.Context(), 80))(b).(*net.TCPConn)
		_ = conn.SetLinger(0)
		conn.Close()
	}
}

func BenchmarkNewSlot(b *testing.B) {
	n := newNetwork(b, Config{})
	for b.Loop() {
		check.Get(n.NewSlot(os.Getuid()))(b).Close()
	}
}
