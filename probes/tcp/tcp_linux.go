package tcp

import (
	"context"
	_ "embed" // for the programs

	"xtop/internal/target"
	"xtop/probes/internal/capture"
	"xtop/probes/internal/latency"
	"xtop/recorder"
)

//go:embed tcp.bpf.o
var object []byte

// As in tcp.bpf.c.
var operations = [...]string{"retransmit", "retransmit SYN", "retransmit SYN-ACK"}

var probe = latency.Probe{
	Name: "net", Object: object, RingSize: 1 << 19, Attach: attach,
	Fields: []string{
		"sock.sk_socket", "socket.file", "inode.i_ino", "sock_common.skc_net", "net.ns.inum", "sk_buff.len",
		"trace_event_raw_tcp_retransmit_skb.err?",
	},
	Describe: func(op uint16, _ uint32, socket string) recorder.Operation {
		return recorder.Operation{Kind: recorder.CallRetransmit, Name: operations[op], Detail: socket}
	},
	Explain: func(uint16, uint64) string { return "the stack is the one that opened the socket" },
}

// Config says what to probe and where the events go.
type Config = latency.Config

// Run collects until ctx ends, and emits the status of the net probe.
func Run(ctx context.Context, config Config) error { return probe.Run(ctx, config) }

// Check reports whether the probe loads and attaches. p may be nil.
func Check(p *target.Process) error { return probe.Check(p) }

func attach(o *capture.Object, job *target.Job) (latency.Switches, error) {
	if err := o.Trace("inet_sock_set_state", "on_state"); err != nil {
		return latency.Switches{}, err
	}
	if job != nil {
		admitSockets(o, job)
	}
	return latency.Switches{
		Begins: latency.Tracepoints(o, "tcp_retransmit_skb", "on_retransmit", "tcp_retransmit_synack", "on_retransmit_syn_ack"),
	}, nil
}
