package guest_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"torpor/internal/check"
	"torpor/internal/vmtest"
	"torpor/runtime/guest"
)

// trigger calls fire when it is first written to.
type trigger struct {
	fire func()
	text strings.Builder
}

func (w *trigger) Write(p []byte) (int, error) {
	if w.text.Len() == 0 {
		w.fire()
	}
	return w.text.Write(p)
}

func TestRun(t *testing.T) {
	m := boot(t, vmtest.Host(t), appOnly, newDisk(t, accounts+`
		ln -s ../run/systemd/resolv.conf etc/resolv.conf
		mkdir -p opt/bin; printf '#!/run/torpor/busybox sh\necho mine\n' >opt/bin/tool; cp opt/bin/tool opt/bin/plain
		printf '#!/bin/bash\n' >opt/bin/orphan; chmod +x opt/bin/tool opt/bin/orphan`))

	t.Run("CarriesInputOutputAndStatus", func(t *testing.T) {
		input := make([]byte, 2*mib+1)
		check.Get(rand.NewChaCha8([32]byte{1}).Read(input))(t)
		var out, stderr bytes.Buffer
		exit := check.Get(m.Run(deadline(t), shell("", "cat; echo oops >&2; exit 7"), guest.Stdio{In: bytes.NewReader(input), Out: &out, Err: &stderr}))(t)
		if exit != 7 || !bytes.Equal(out.Bytes(), input) || stderr.String() != "oops\n" {
			t.Errorf("status %d, %d bytes of output, stderr %q", exit, out.Len(), &stderr)
		}
	})

	t.Run("GivesASignalAsAShellDoes", func(t *testing.T) {
		if exit := check.Get(m.Run(deadline(t), shell("", "kill -TERM $$"), guest.Stdio{}))(t); exit != 143 {
			t.Errorf("status %d", exit)
		}
	})

	t.Run("HasATerminalThatCanBeResized", func(t *testing.T) {
		sizes := make(chan guest.WindowSize, 1)
		sizes <- guest.WindowSize{Rows: 30, Cols: 100}
		out := &trigger{fire: func() { sizes <- guest.WindowSize{Rows: 40, Cols: 120} }}
		p := shell("", `stty size >/dev/stdout; until [ "$(stty size)" = "40 120" ]; do sleep 0.05; done; read line </dev/tty; echo "got $line"`)
		p.User = "web"
		open, _ := io.Pipe()
		defer open.Close()
		exit := check.Get(m.Run(deadline(t), p, guest.Stdio{In: io.MultiReader(strings.NewReader("typed\n"), open), Out: out, TTY: true, Resize: sizes}))(t)
		if got := out.text.String(); exit != 0 || !strings.Contains(got, "got typed\r\n") || (!strings.Contains(got, "30 100\r\n") && !strings.Contains(got, "40 120\r\n")) {
			t.Errorf("status %d, output %q", exit, got)
		}
	})

	t.Run("EnvironmentIsByteExact", func(t *testing.T) {
		env := []string{"A=$HOME 'x' \"y\" #z=1", "B=two\r\nlines\n", "C=日本語\xff\xfe", "EMPTY=", "HOME=/mine"}
		got := m.output(t, guest.Process{Argv: []string{"cat", "/proc/self/environ"}, Env: append([]string{"A=earlier"}, env...)})
		if entries := strings.Split(strings.TrimSuffix(got, "\x00"), "\x00"); !strings.HasPrefix(got, "PATH=") || !slices.Equal(entries[1:], env) {
			t.Errorf("got %q", entries)
		}
	})

	t.Run("UserIsAsUnderDocker", func(t *testing.T) {
		for user, want := range map[string]string{"web": "1000 1001 44 /home/web /new/dir", "7:8": "7 8 / /new/dir"} {
			p := shell("", `echo $(id -u) $(id -G) $HOME $PWD >/dev/stdout; : >/dev/stderr; touch /tmp/$$ /dev/shm/$$`)
			p.User, p.Dir = user, "/new/dir"
			if got := strings.TrimSpace(m.output(t, p)); got != want {
				t.Errorf("%s: got %q, want %q", user, got, want)
			}
		}
	})

	t.Run("RootHasWhatAContainerHas", func(t *testing.T) {
		check.OK(t, m.WakeAs(deadline(t), false, "a-longer-name", "http://a-longer-name.test"))
		check.OK(t, m.WakeAs(deadline(t), false, "shop", "http://shop.test"))
		m.expect(t, `echo $(hostname) $(cat /run/torpor/app) $(cat /run/torpor/url) $(hostname -i) $(ulimit -n) $(cut -d" " -f19 /proc/self/stat)`, "shop shop http://shop.test "+guest.Address+" 65536 0")
		m.expect(t, "cat /etc/resolv.conf; grep -c localhost /etc/hosts; ls -d /sys/kernel", "nameserver "+guest.Gateway+"\n2\n/sys/kernel")
	})

	t.Run("FindsProgramsInTheRoot", func(t *testing.T) {
		if got := m.output(t, guest.Process{Argv: []string{"tool"}, Env: []string{"PATH=/none:/opt/bin"}}); got != "mine\n" {
			t.Errorf("got %q", got)
		}
		for program, want := range map[string]string{
			"node": "node: command not found", "./server": "no such file in the image",
			"/opt/bin/plain": "chmod +x", "/opt/bin/orphan": "interpreter",
		} {
			_, err := m.Run(deadline(t), guest.Process{Argv: []string{program}}, guest.Stdio{})
			check.ErrorSays(t, err, want)
		}
	})

	t.Run("CancellingKillsEvenACommandThatIgnoresItsInput", func(t *testing.T) {
		ctx, cancel := context.WithCancel(deadline(t))
		defer cancel()
		_, err := m.Run(ctx, shell("", "setsid sleep 1001 & sleep 0.5; echo ready; sleep 1002"), guest.Stdio{In: rand.NewChaCha8([32]byte{}), Out: &trigger{fire: cancel}})
		if !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		m.await(t, "! pidof sleep")
	})

	t.Run("FailingInputFailsTheCall", func(t *testing.T) {
		_, err := m.Run(deadline(t), shell("", "cat"), guest.Stdio{In: iotest.ErrReader(io.ErrClosedPipe)})
		if !errors.Is(err, io.ErrClosedPipe) {
			t.Fatal(err)
		}
	})

	t.Run("BackgroundProcessesStayAndAreReaped", func(t *testing.T) {
		pid := m.sh(t, "sleep 1000 & echo $!")
		m.sh(t, "kill "+pid)
		m.await(t, "[ ! -e /proc/"+pid+" ]")
	})

	t.Run("InitAnswersOnlyTheHost", func(t *testing.T) {
		// These are a whole request to check the processes, and a wake that would set the clock to 1970.
		request := `printf '\1\0\0\0\25\12'; head -c 20 /dev/zero`
		m.expect(t, "{ "+request+"; } | nc "+guest.Address+" 2 | wc -c; head -c 64 /dev/zero | nc "+guest.Address+" 1 | wc -c", "0\n0")
		m.expect(t, "kill -TERM 1; kill -INT 1; [ $(date +%Y) -gt 2000 ] && echo fine", "fine")
	})

	t.Run("InitOutlivesAForkBomb", func(t *testing.T) {
		ctx, cancel := context.WithCancel(deadline(t))
		defer cancel()
		full := &trigger{fire: func() {
			m.expect(t, "echo room for more", "room for more")
			cancel()
		}}
		_, err := m.Run(ctx, shell("", "mkfifo /tmp/never; (while :; do read x </tmp/never & done); exec sleep 1000"), guest.Stdio{Err: full})
		if !errors.Is(err, context.Canceled) || !strings.Contains(full.text.String(), "sh:") {
			t.Fatalf("%v: %s", err, &full.text)
		}
		m.await(t, "[ $(cat /sys/fs/cgroup/work/pids.current) -lt 9 ]")
	})

	t.Run("AKernelPanicEndsTheVM", func(t *testing.T) {
		go func() { _, _ = m.Run(t.Context(), shell("", "echo c >/proc/sysrq-trigger"), guest.Stdio{}) }()
		select {
		case <-m.vm.Done():
		case <-deadline(t).Done():
			t.Fatal("the VMM is still running")
		}
	})
}
