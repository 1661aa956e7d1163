package agent

import (
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"time"

	"torpor/runtime/guest/wire"
)

func listenControl() (*net.TCPListener, error) {
	fd, err := listen(wire.ControlPort)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "control")
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}

func (a *agent) serve(listener *net.TCPListener) error {
	for {
		conn, err := listener.AcceptTCP()
		if err != nil {
			time.Sleep(50 * time.Millisecond) // the app has used up the machine's memory or files
			continue
		}
		go a.answer(conn)
	}
}

// answer serves one call.
func (a *agent) answer(conn *net.TCPConn) {
	defer conn.Close()
	// The app's processes must not get root by asking init for it.
	if peer, ok := conn.RemoteAddr().(*net.TCPAddr); !ok || peer.AddrPort().Addr().Unmap() != gateway {
		return
	}
	var req wire.Request
	kind, payload, err := wire.ReadFrame(conn, nil)
	if err != nil || kind != wire.KindRequest || wire.Unmarshal(payload, &req) != nil {
		return
	}
	if req.Op == wire.OpDial {
		relay(conn, req.Port)
		return
	}
	s := newSession(conn)
	var reply wire.Reply
	s.finish(&reply, a.do(s, &req, &reply))
}

func (a *agent) do(s *session, req *wire.Request, reply *wire.Reply) (err error) {
	switch req.Op {
	case wire.OpMount:
		err = a.roots.mount(req.Layout)
	case wire.OpStart:
		if err = a.traffic.start(); err == nil {
			err = a.supervisor.start(req.Process)
		}
	case wire.OpSupervise:
		err = a.supervisor.supervise(req.Name)
	case wire.OpWaitPort:
		err = a.supervisor.waitPort(s, req.Name, req.Port)
	case wire.OpCheck:
		err = a.supervisor.check()
	case wire.OpStop:
		a.supervisor.stop(req.Grace)
		err = a.roots.sync()
	case wire.OpRun:
		reply.Exit, err = a.run(s, req)
	case wire.OpTrim:
		debug.FreeOSMemory()
		err = a.roots.trim()
	case wire.OpActivity:
		reply.Activity = a.activity()
	case wire.OpLogs:
		err = a.logs.send(s, req.Since, req.Follow)
	case wire.OpExtract:
		s.listen()
		err = a.roots.within(req.Root, func() error { return extract(req.Dir, s) })
	case wire.OpArchive:
		s.listen()
		err = a.roots.within(req.Root, func() error { return archive(req.Dir, req.Paths, s.out.Stream(wire.KindData)) })
	case wire.OpRemove:
		err = a.roots.within(req.Root, func() error { return remove(req.Paths) })
	case wire.OpDataFiles:
		err = a.roots.within("", func() (err error) {
			reply.Paths, err = dataFiles("/", time.Unix(0, req.Since))
			return err
		})
	default:
		err = fmt.Errorf("init does not know operation %d", req.Op)
	}
	return err
}
