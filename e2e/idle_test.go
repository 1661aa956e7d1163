package e2e

import (
	"io"
	"regexp"
	"strings"
	"testing"

	"torpor/app"
	"torpor/internal/testenv"
	"torpor/internal/torportest"
)

func TestIdlePolicy(t *testing.T) {
	server := torportest.Start(t)
	server.Deploy("seed", torportest.Template(t, `
[idle]
pause = "1s"
hibernate = "2s"
archive = "4s"
[hooks]
before_sleep = "echo -n s >> /app/hooks"
after_wake = "echo -n w >> /app/hooks"
`))
	run := func(title, name string, test func(t *testing.T, s *torportest.Server)) {
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			s := server.In(t)
			s.Run("create", name, "--from", "seed")
			s.Expect(name, "/", "1")
			test(t, s)
		})
	}
	awaitReason := func(t *testing.T, s *torportest.Server, name, reason string) {
		testenv.Eventually(t, name+" is awake for "+reason, func() bool { return strings.Contains(s.Status(name).AwakeReason, reason) })
	}

	run("an idle app sinks through every tier, with its hooks", "sinks", func(t *testing.T, s *torportest.Server) {
		s.AwaitState("sinks", app.Archived)
		s.Expect("sinks", "/", "2")
		// It may have slept again between the requests.
		if hooks := s.Get("sinks", "/files/app/hooks").Body; !regexp.MustCompile(`^(sw){2,}$`).MatchString(hooks) {
			t.Errorf("the hooks ran as %q", hooks)
		}
		if len(eventsOf(s, "sinks", "paused"))+len(eventsOf(s, "sinks", "hibernated")) == 0 {
			t.Error("no event says that it slept")
		}
	})

	run("a quiet stream keeps it awake, and status says so", "stream", func(t *testing.T, s *torportest.Server) {
		res, err := s.HTTP().Get(s.URL("stream", "/slow/5s"))
		if err != nil {
			t.Fatal(err)
		}
		defer res.Body.Close()
		awaitReason(t, s, "stream", "/slow/5s")
		if body, err := io.ReadAll(res.Body); err != nil || string(body) != "start\nend\n" {
			t.Fatalf("the stream was %q, %v", body, err)
		}
		s.AwaitState("stream", app.Archived)
	})

	run("a job after the response finishes", "job", func(t *testing.T, s *torportest.Server) {
		s.Get("job", "/spin/4s")
		awaitReason(t, s, "job", "computing")
		s.AwaitState("job", app.Archived)
		s.Expect("job", "/outcome", "spun")
	})

	run("it can hold itself awake", "held", func(t *testing.T, s *torportest.Server) {
		s.Put("held", "/files/run/torpor/awake?nosync", "")
		awaitReason(t, s, "held", "holds itself")
		s.Run("exec", "held", "--", "rm", "/run/torpor/awake")
		s.AwaitState("held", app.Archived)
	})
}

func TestCronWakesAnAppButNotItsFork_AndAlwaysOnStartsWithTheServer(t *testing.T) {
	t.Parallel()
	s := torportest.Start(t)
	s.Deploy("on", torportest.Template(t, "always_on = true\n[idle]\npause = \"100ms\"\n"))
	s.Deploy("cron", torportest.Template(t, "[[cron]]\nschedule = \"@every 2s\"\ncommand = \"echo tick in $(cat /run/torpor/app)\"\n"))
	s.Run("fork", "cron", "copy")
	s.Expect("on", "/", "1")
	if state := s.Status("on").State; state != app.Running {
		t.Errorf("an always-on app is %s", state)
	}

	s.Restart()
	s.AwaitState("on", app.Running)
	s.Expect("on", "/", "2")
	testenv.Eventually(t, "cron has woken it", func() bool { return strings.HasPrefix(s.Status("cron").WokenBy, "cron") })
	testenv.Eventually(t, "cron has run", func() bool { return strings.Contains(s.Run("logs", "cron"), "cron: tick in cron") })
	if copied := s.Status("copy"); copied.State != app.Hibernated || len(eventsOf(s, "copy", "cron")) > 0 {
		t.Errorf("the fork is %+v", copied)
	}
}
