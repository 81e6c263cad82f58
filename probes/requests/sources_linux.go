package requests

import (
	"cmp"

	"xtop/engine"
)

// The traits of a hooked call, as in requests.bpf.c.
const (
	writes = 1 << iota
	closes
	inGo
	countByPointer
	vector
	message
	noBuffer
	mayPeek
	accepts

	reads = 0
)

type call struct {
	name   string
	traits uint64
}

// A Source is a place at which plaintext can be had.
type Source struct {
	// Probe is its name in --probes.
	Probe string

	scheme, program string
	enter, leave    engine.SiteKind
	calls           []call
	about, absent   string
}

// TLS is the calls of OpenSSL and of Go's crypto/tls, in clients and servers.
var TLS = &Source{
	Probe: "tls", scheme: "https", program: "tls", enter: engine.Entry, leave: engine.Return,
	about:  "requests at OpenSSL's and Go's TLS calls",
	absent: "no process has loaded OpenSSL or Go's crypto/tls",
	calls: []call{
		{"SSL_read", reads}, {"SSL_read_ex", reads | countByPointer}, {"SSL_write", writes}, {"SSL_write_ex", writes | countByPointer},
		{"SSL_free", closes}, {"SSL_clear", closes},
		{"crypto/tls.(*Conn).Read", inGo | reads}, {"crypto/tls.(*Conn).Write", inGo | writes}, {"crypto/tls.(*Conn).Close", inGo | closes},
	},
}

// Sockets is the system calls of a server. A descriptor is followed from a read that begins like a request.
var Sockets = &Source{
	Probe: "http", scheme: "http", program: "socket", enter: engine.SyscallEnter, leave: engine.SyscallExit,
	about:  "requests on a server's plain sockets",
	absent: "no system call has been hooked",
	calls: []call{
		{"read", reads}, {"readv", reads | vector}, {"recvfrom", reads | mayPeek}, {"recvmsg", reads | vector | message | mayPeek},
		{"write", writes}, {"writev", writes | vector}, {"sendto", writes}, {"sendmsg", writes | vector | message},
		{"sendfile", writes | noBuffer}, {"close", closes}, {"accept", accepts}, {"accept4", accepts},
	},
}

func (s *Source) hooks(instance *engine.Instance) (hooks []engine.Hook, err error) {
	enter, enterErr := instance.Program(s.program + "_enter")
	leave, leaveErr := instance.Program(s.program + "_leave")
	for _, c := range s.calls {
		if c.traits != accepts {
			hooks = append(hooks, engine.Hook{Program: enter, Site: engine.Site{Kind: s.enter, Name: c.name}, Cookie: c.traits})
		}
		if c.traits&closes == 0 && c.traits != inGo|writes {
			hooks = append(hooks, engine.Hook{Program: leave, Site: engine.Site{Kind: s.leave, Name: c.name}, Cookie: c.traits})
		}
	}
	return hooks, cmp.Or(enterErr, leaveErr)
}
