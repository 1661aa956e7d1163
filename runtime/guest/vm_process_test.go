package guest_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"torpor/internal/check"
	"torpor/internal/testenv"
	"torpor/internal/vmtest"
	"torpor/runtime/guest"
)

func TestProcesses(t *testing.T) {
	m := boot(t, vmtest.Host(t), appOnly, newDisk(t, accounts+"mkdir www; head -c 1000000 /dev/zero >www/index.html"))
	run := func(name string, test func(t *testing.T, ctx context.Context)) {
		t.Run(name, func(t *testing.T) {
			test(t, deadline(t))
			check.OK(t, m.Stop(deadline(t), 0))
			m.drain(t)
		})
	}

	run("AnEarlyExitFailsTheWaitAndIsNotRestarted", func(t *testing.T, ctx context.Context) {
		check.OK(t, m.Start(ctx, shell("app", "echo one; echo two >&2; printf three; exit 3")))
		check.ErrorSays(t, m.WaitPort(ctx, "app", 8080), "app exited with status 3")
		check.ErrorSays(t, m.Check(ctx), "app exited with status 3")
		if got, want := m.drain(t), "app: one\napp: two\napp: three\ntorpor: app exited with status 3\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})

	run("RunningOutOfMemoryIsNamed", func(t *testing.T, ctx context.Context) {
		check.OK(t, m.Start(ctx, shell("app", "dd if=/dev/zero of=/dev/null bs=1G; exit $?")))
		check.ErrorSays(t, m.WaitPort(ctx, "app", 8080), "out of memory", "`memory`")
	})

	run("TheWrongPortIsNamed", func(t *testing.T, ctx context.Context) {
		check.OK(t, m.Start(ctx, shell("app", "httpd -f -p 3000")))
		check.OK(t, m.WaitPort(ctx, "app", 3000))
		testenv.Eventually(t, "a wait has lasted long enough to hear of the port", func() bool {
			short, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
			defer cancel()
			err := m.WaitPort(short, "app", 8080)
			return errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), "port 8080 (open ports: 3000)")
		})
		if _, err := m.Dial(ctx, 8080); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("dialling a closed port: %v", err)
		}
	})

	run("ACrashedAppIsRestartedWithoutItsLeftovers", func(t *testing.T, ctx context.Context) {
		check.OK(t, m.Start(ctx, shell("app", "echo $$ >>/tmp/runs; setsid httpd -f -p 8080 & wait")))
		check.OK(t, m.WaitPort(ctx, "app", 8080))
		first := m.sh(t, "pidof httpd; kill -SEGV $(cat /tmp/runs) >/dev/null")
		m.await(t, "[ $(wc -l </tmp/runs) = 2 ]")
		check.OK(t, m.WaitPort(ctx, "app", 8080))
		check.OK(t, m.Check(ctx))
		m.expect(t, "[ -e /proc/"+first+" ] || echo gone", "gone")
		if log := m.drain(t); !strings.Contains(log, "app was killed by SIGSEGV") {
			t.Error(log)
		}
	})

	run("ACrashLoopBacksOff", func(t *testing.T, ctx context.Context) {
		check.OK(t, m.Start(ctx, shell("worker", "exit 1")))
		check.OK(t, m.Supervise(ctx, "worker"))
		var log string
		testenv.Eventually(t, "the pause has grown", func() bool { log += m.drain(t); return strings.Contains(log, "in 400ms") })
		if !strings.Contains(log, "in 100ms") || !strings.Contains(log, "in 200ms") {
			t.Error(log)
		}
		check.ErrorSays(t, m.Check(ctx), "worker exited with status 1", "times in a row")
	})

	run("StopEndsTheLatestFirstAndKillsTheStubborn", func(t *testing.T, ctx context.Context) {
		for _, name := range []string{"db", "app"} {
			check.OK(t, m.Start(ctx, shell(name, fmt.Sprintf("trap 'echo %[1]s >>/tmp/order; exit' TERM; touch /tmp/%[1]s; sleep 1000 & wait", name))))
		}
		m.await(t, "[ -e /tmp/db -a -e /tmp/app ]")
		check.OK(t, m.Stop(ctx, time.Minute))
		m.expect(t, "cat /tmp/order", "app\ndb")
		check.OK(t, m.Start(ctx, shell("app", "trap '' TERM; touch /tmp/stubborn; exec sleep 1000")))
		m.await(t, "[ -e /tmp/stubborn ]")
		check.OK(t, m.Stop(ctx, 50*time.Millisecond))
		m.await(t, "! pidof sleep")
	})

	for _, address := range []string{"0.0.0.0:80", "127.0.0.1:81", "[::1]:82"} {
		run("AnUnprivilegedListenerIsReachedOn"+address, func(t *testing.T, ctx context.Context) {
			port := check.Get(net.ResolveTCPAddr("tcp", address))(t).Port
			check.OK(t, m.Start(ctx, guest.Process{Name: "app", User: "web", Argv: []string{"httpd", "-f", "-h", "/www", "-p", address}}))
			check.OK(t, m.WaitPort(ctx, "app", port))
			for range 2 {
				conn := check.Get(m.Dial(ctx, port))(t).(*net.TCPConn)
				check.Get(io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n"))(t)
				check.OK(t, conn.CloseWrite())
				if _, body, _ := bytes.Cut(check.Get(io.ReadAll(conn))(t), []byte("\r\n\r\n")); len(body) != 1_000_000 {
					t.Errorf("got %d bytes", len(body))
				}
				conn.Close()
			}
		})
	}

	run("EachLineIsLoggedOnceThroughCancelledFollowers", func(t *testing.T, ctx context.Context) {
		check.OK(t, m.Start(ctx, shell("app", "for i in $(seq 0 9); do seq ${i}001 $((i+1))000 | cat; sleep 0.1; done; exec sleep 1000")))
		var got, want strings.Builder
		for i := range 10000 {
			fmt.Fprintln(&want, "app:", i+1)
		}
		for got.Len() < want.Len() && ctx.Err() == nil {
			follow, cancel := context.WithCancel(ctx)
			_ = m.Logs(follow, io.MultiWriter(&trigger{fire: cancel}, &got), true) // it ends by being cancelled
			cancel()
		}
		if got.WriteString(m.drain(t)); got.String() != want.String() {
			t.Errorf("got %d bytes, want %d", got.Len(), want.Len())
		}
	})

	run("SettleSaysWhetherThereIsALogToTake", func(t *testing.T, ctx context.Context) {
		expect := func(want bool) {
			t.Helper()
			if unread, err := m.Settle(ctx); err != nil || unread != want {
				t.Fatalf("got %v, %v; want %v", unread, err, want)
			}
		}
		check.OK(t, m.Start(ctx, shell("app", "echo hello; touch /tmp/said; exec sleep 1000")))
		m.expect(t, "until [ -e /tmp/said ]; do sleep 0.01; done; echo yes", "yes")
		expect(true)
		expect(true) // by now the line has left its pipe
		if log := m.drain(t); log != "app: hello\n" {
			t.Errorf("got %q", log)
		}
		expect(false)
	})

	run("UncollectedLogsAreBoundedAndDoNotBlockTheApp", func(t *testing.T, ctx context.Context) {
		check.OK(t, m.Start(ctx, shell("app", "head -c 5000000 /dev/zero; echo; echo last")))
		check.ErrorSays(t, m.WaitPort(ctx, "app", 8080), "status 0")
		if log := m.drain(t); len(log) > mib+1024 || !strings.Contains(log, "were dropped") || !strings.Contains(log, "app: last\n") {
			t.Errorf("got %d bytes, ending %q", len(log), log[max(len(log)-60, 0):])
		}
	})
}
