package guest_test

import (
	"io"
	"net"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"torpor/internal/check"
	"torpor/internal/vmtest"
	"torpor/overlay"
	"torpor/runtime/guest"
)

const echoPort = 7000

func TestSleep(t *testing.T) {
	cfg := vmtest.Config(t)
	cfg.Network.AppPorts = []int{80}
	cfg.Network.Serve = func(conn net.Conn, _ int) {
		defer conn.Close()
		_, _ = io.Copy(conn, conn) // until either side goes away
	}
	m := boot(t, vmtest.Open(t, cfg), appOnly, newDisk(t, ""))
	check.OK(t, m.Start(deadline(t), shell("app", "echo before; exec nc -ll -p "+strconv.Itoa(echoPort)+" -e /run/torpor/busybox cat")))
	check.OK(t, m.WaitPort(deadline(t), "app", echoPort))

	t.Run("ActivityCountsOnlyWhatTheGuestStarts", func(t *testing.T) {
		conn := check.Get(m.Dial(deadline(t), echoPort))(t)
		echoes(t, conn)
		conn.Close()
		m.sh(t, "echo local | nc 127.0.0.1 7000")
		before := check.Get(m.Activity(deadline(t)))(t)
		m.sh(t, "head -c 100000 /dev/zero | nc "+guest.Gateway+" 80 >/dev/null; touch /run/torpor/awake")
		after := check.Get(m.Activity(deadline(t)))(t)
		if before.Bytes != 0 || before.Held || after.Bytes < 200_000 || after.CPU <= before.CPU || !after.Held {
			t.Errorf("before: %+v, after: %+v", before, after)
		}
	})

	t.Run("AnIdleInitDoesNotRun", func(t *testing.T) {
		// Each pass is silent until it ends, so that init has nothing to carry.
		m.await(t, `a=$(cat /proc/1/task/*/status | grep ctxt); sleep 1.5; [ "$a" = "$(cat /proc/1/task/*/status | grep ctxt)" ]`)
	})

	t.Run("WakeSetsTheClock", func(t *testing.T) {
		m.sh(t, "date -s 2001-01-01")
		if log := m.drain(t); log != "app: before\n" {
			t.Errorf("logged %q", log)
		}
		m.resume(t, m.hibernate(t))
		earliest := time.Now().Unix()
		check.OK(t, m.Wake(deadline(t), false))
		if now := int64(check.Get(strconv.Atoi(m.sh(t, "date +%s")))(t)); now < earliest || now > time.Now().Unix() {
			t.Errorf("the guest's clock is at %v", time.Unix(now, 0))
		}
		if log := m.drain(t); log != "" {
			t.Errorf("logged %q again", log)
		}
	})

	t.Run("WakeResetsOutboundConnectionsOnly", func(t *testing.T) {
		m.sh(t, `mkfifo /tmp/quiet
			(nc `+guest.Gateway+` 80 <>/tmp/quiet; touch /tmp/outbound-ended) >/dev/null 2>&1 &
			(nc 127.0.0.1 7000 <>/tmp/quiet; touch /tmp/local-ended) >/dev/null 2>&1 &`)
		m.await(t, "[ $(netstat -tn | grep -cE ':(80|7000) +ESTABLISHED') = 2 ]")
		m.resume(t, m.hibernate(t))
		inbound := check.Get(m.Dial(deadline(t), echoPort))(t)
		defer inbound.Close()
		echoes(t, inbound)
		check.OK(t, m.Wake(deadline(t), true))
		m.await(t, "[ -e /tmp/outbound-ended ]")
		m.expect(t, "netstat -tn | grep -cE ':7000 +ESTABLISHED'; ls /tmp/*-ended", "1\n/tmp/outbound-ended")
		echoes(t, inbound)
	})

	t.Run("PortsFromBeforeTheSleepCanBeUsedAgain", func(t *testing.T) {
		open, halfClosed, closed := dialFrom(t, m, 20001), dialFrom(t, m, 20002), dialFrom(t, m, 20003)
		echoes(t, open)
		check.OK(t, halfClosed.CloseWrite())
		closed.Close()
		m.resume(t, m.hibernate(t))
		check.OK(t, m.Wake(deadline(t), false))
		for port := 20001; port <= 20003; port++ {
			echoes(t, dialFrom(t, m, port))
		}
		m.expect(t, "netstat -tn | grep -c TIME_WAIT || :", "0")
	})

	t.Run("CopiesReadDifferentRandomBytes", func(t *testing.T) {
		// The reader is already waiting, so that nothing but the wake can stir the generator.
		check.OK(t, m.Start(deadline(t), shell("random", "exec nc -l -p 7001 -e /run/torpor/busybox head -c 32 /dev/urandom")))
		check.OK(t, m.WaitPort(deadline(t), "random", 7001))
		snapshot, seen := m.hibernate(t), map[string]bool{}
		for range 2 {
			clone := *m
			clone.spec.Memory, clone.spec.Disks = newFile(t, m.spec.Memory, m.spec.Memory.Size()), []*overlay.File{newFile(t, m.spec.Disks[0], 64*mib)}
			clone.resume(t, snapshot)
			check.OK(t, clone.Wake(deadline(t), false))
			conn := check.Get(clone.Dial(deadline(t), 7001))(t)
			random := make([]byte, 32)
			check.Get(io.ReadFull(conn, random))(t)
			seen[string(random)] = true
			conn.Close()
			clone.vm.Kill()
		}
		if len(seen) != 2 {
			t.Error("both copies read the same bytes")
		}
	})
}

// dialFrom connects to the guest's echo server from a chosen port of the VM's network namespace.
func dialFrom(t *testing.T, m *machine, port int) *net.TCPConn {
	t.Helper()
	namespace := check.Get(os.Open(filepath.Join("/proc", strconv.Itoa(m.vm.PID()), "ns/net")))(t)
	defer namespace.Close()
	var conn *net.TCPConn
	done := make(chan error)
	go func() {
		goruntime.LockOSThread() // the thread ends with the goroutine
		err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			conn, err = net.DialTCP("tcp", &net.TCPAddr{Port: port}, &net.TCPAddr{IP: net.ParseIP(guest.Address), Port: echoPort})
		}
		done <- err
	}()
	check.OK(t, <-done)
	t.Cleanup(func() { _ = conn.SetLinger(0); conn.Close() })
	return conn
}
