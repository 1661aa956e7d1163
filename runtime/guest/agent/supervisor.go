package agent

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"torpor/runtime/guest/wire"
)

const (
	firstPause   = 100 * time.Millisecond
	longestPause = 30 * time.Second
	// steady is how long a process must run for its earlier crashes to be forgotten.
	steady = 10 * time.Second
	// looping is how many crashes in a row make a running process count as failed.
	looping = 3
	// Looking at a starting process takes time from it, so the pause between two looks is
	// many times as long as the last one took, within these bounds.
	shortestPoll, longestPoll = 10 * time.Millisecond, 200 * time.Millisecond
)

// supervisor keeps the app and its services running.
type supervisor struct {
	spawner *spawner
	logs    *logs

	mu       sync.Mutex // guards services and their fields
	services []*service // in the order in which they were started
}

type service struct {
	spec wire.Process

	child   *child // nil between runs
	started time.Time
	ends    int   // how many runs have ended
	crashes int   // how many of the last of them were short
	failure error // how the last one ended

	supervised, stopping bool
	restart              *time.Timer // set during the pause before a restart
}

func (s *supervisor) find(name string) (*service, error) {
	for _, v := range s.services {
		if v.spec.Name == name {
			return v, nil
		}
	}
	return nil, fmt.Errorf("no process named %q has been started", name)
}

func (s *supervisor) start(spec wire.Process) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, _ := s.find(spec.Name)
	if old != nil && (old.child != nil || old.supervised) {
		return fmt.Errorf("%s has already been started", spec.Name)
	}
	v := &service{spec: spec}
	if err := s.launch(v); err != nil {
		return err
	}
	s.services = append(slices.DeleteFunc(s.services, func(o *service) bool { return o == old }), v)
	return nil
}

// launch begins a run. s.mu is held.
func (s *supervisor) launch(v *service) error {
	v.started = time.Now()
	command, err := s.spawner.resolve(v.spec)
	if err != nil {
		return err
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	output, err := s.logs.pipe(v.spec.Name)
	if err != nil {
		return err
	}
	defer output.Close()
	if v.child, err = s.spawner.start(command, null, output, output, false); err != nil {
		return err
	}
	go s.watch(v, v.child)
	return nil
}

func (s *supervisor) watch(v *service, c *child) {
	<-c.done
	failure := errors.New(v.spec.Name + " " + c.ending())
	s.mu.Lock()
	stopping := v.stopping
	s.mu.Unlock()
	if stopping {
		return
	}
	// What it leaves behind would hold its port.
	c.group.kill()
	s.spawner.groups.release(c.group)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended(v, failure)
}

// ended records the end of a run. s.mu is held.
func (s *supervisor) ended(v *service, failure error) {
	if time.Since(v.started) >= steady {
		v.crashes = 0
	}
	v.child, v.failure = nil, failure
	v.ends++
	v.crashes++
	s.logs.note(failure.Error())
	s.planRestart(v)
}

// planRestart does nothing unless a restart is due. s.mu is held.
func (s *supervisor) planRestart(v *service) {
	if !v.supervised || v.stopping || v.child != nil || v.restart != nil {
		return
	}
	pause := min(firstPause<<min(v.crashes-1, 16), longestPause)
	s.logs.note(fmt.Sprintf("starting %s again in %v", v.spec.Name, pause))
	v.restart = time.AfterFunc(pause, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if v.restart = nil; v.stopping {
			return
		}
		if err := s.launch(v); err != nil {
			s.ended(v, fmt.Errorf("%s could not be started: %w", v.spec.Name, err))
		}
	})
}

func (s *supervisor) supervise(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	v, err := s.find(name)
	if err != nil {
		return err
	}
	v.supervised = true
	s.planRestart(v)
	return nil
}

func (s *supervisor) waitPort(call *session, name string, port int) error {
	if initsPort(port) {
		return fmt.Errorf("port %d belongs to the guest's init: choose another", port)
	}
	s.mu.Lock()
	v, err := s.find(name)
	var ends int
	if err == nil && v.supervised {
		ends = v.ends
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	call.listen()
	for told := wire.Ports(nil); ; {
		began := time.Now()
		open, err := openPorts()
		if err != nil {
			return err
		}
		s.mu.Lock()
		failed, failure, stopping := v.ends > ends, v.failure, v.stopping
		s.mu.Unlock()
		switch {
		case stopping:
			return fmt.Errorf("%s has been stopped", name)
		case failed:
			return failure
		case slices.Contains(open, port):
			return s.supervise(name)
		case !slices.Equal(open, told):
			if told = open; call.out.Send(wire.KindPorts, wire.Marshal(&open)) != nil {
				return errHungUp
			}
		}
		select {
		case <-call.gone:
			return errHungUp
		case <-time.After(min(max(30*time.Since(began), shortestPoll), longestPoll)):
		}
	}
}

var errHungUp = errors.New("the host hung up")

func (s *supervisor) check() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.services {
		if v.crashes >= looping && (v.child == nil || time.Since(v.started) < steady) {
			return fmt.Errorf("%w (%d times in a row)", v.failure, v.crashes)
		}
		if v.child == nil {
			return v.failure
		}
	}
	return nil
}

func (s *supervisor) stop(grace time.Duration) {
	deadline := time.Now().Add(grace)
	var running []*child
	s.mu.Lock()
	for _, v := range s.services {
		if v.stopping = true; v.child != nil {
			running = append(running, v.child)
		}
	}
	s.services = nil
	s.mu.Unlock()
	for left, c := range slices.Backward(running) {
		// The whole process group, because a shell does not pass the signal on.
		_ = unix.Kill(-c.pid, unix.SIGTERM) // it may have just ended
		// An app that ignores the signal must not use up its database's time.
		c.group.drain(time.Now().Add(time.Until(deadline) / time.Duration(left+1)))
		c.group.kill()
		s.spawner.groups.release(c.group)
	}
}
