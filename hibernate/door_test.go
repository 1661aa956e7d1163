package hibernate

import (
	"net"
	"testing"
	"time"

	"torpor/internal/testenv"
	"torpor/runtime/guest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// socketPair returns the two ends of a TCP connection.
func socketPair(t *testing.T) (near, far net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if near, err = net.Dial("tcp", l.Addr().String()); err == nil {
		far, err = l.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

func TestDoor_ShutWaitsForThoseInsideAndAdmitsNobody(t *testing.T) {
	inst, e := &instance{}, &entry{}
	inside := &visit{inst: inst, entry: e}
	if inst.door.open(); !inst.door.enter(inside) {
		t.Fatal("an open door refused")
	}
	if inst.door.shutIf(func() bool { return true }) {
		t.Fatal("the door shut on a visit")
	}
	empty := inst.door.shut()
	if inst.door.enter(&visit{}) {
		t.Fatal("a shut door admitted")
	}
	select {
	case <-empty:
		t.Fatal("it was empty with a visit inside")
	default:
	}
	inside.Release(false)
	<-empty
}

func TestDoor_ReusesOnlyAConnectionThatIsOpenAndSilent(t *testing.T) {
	for name, c := range map[string]struct {
		app    func(net.Conn)
		reused bool
	}{
		"kept":   {func(net.Conn) {}, true},
		"closed": {func(c net.Conn) { c.Close() }, false},
		"spoke":  {func(c net.Conn) { _, _ = c.Write([]byte("HTTP/1.1 408")) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			inst, e := &instance{}, &entry{}
			near, far := socketPair(t)
			c.app(far)
			testenv.Eventually(t, "the app's end is seen", func() bool { return silent(near) == c.reused })
			inst.door.open()
			inst.door.leave(&visit{Conn: near, inst: inst, entry: e, port: 80}, true, time.Now().Add(time.Hour))
			if inst.door.reuse(&visit{port: 81}) {
				t.Error("it was reused for another port")
			}
			if got := inst.door.reuse(&visit{port: 80}); got != c.reused {
				t.Errorf("reused: %v", got)
			}
		})
	}
}

func TestActivity_KeepsAGuestAwakeForABoundedTime(t *testing.T) {
	for name, c := range map[string]struct {
		now   guest.Activity
		idle  time.Duration
		quiet bool
	}{
		"nothing":                {guest.Activity{}, time.Minute, true},
		"computing":              {guest.Activity{CPU: 5 * time.Second}, time.Minute, false},
		"talking":                {guest.Activity{Bytes: 1 << 20}, time.Minute, false},
		"computing for too long": {guest.Activity{CPU: 5 * time.Second}, busyLimit, true},
		"held":                   {guest.Activity{Held: true}, busyLimit, false},
		"held for too long":      {guest.Activity{Held: true}, holdLimit, true},
		"used since the sample":  {guest.Activity{}, time.Second, false},
	} {
		w := activityWatch{sampled: time.Now().Add(-5 * time.Second)}
		if got := w.quiet(c.now, time.Now().Add(-c.idle), time.Second); got != c.quiet {
			t.Errorf("%s: quiet is %v", name, got)
		}
	}
}
