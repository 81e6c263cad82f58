package latency

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// nameFields are in the order of fields in names.h.
var nameFields = []string{
	"file.f_inode", "file.f_path.mnt", "file.f_path.dentry", "file.private_data", "inode.i_mode",
	"dentry.d_parent", "dentry.d_name.hash_len", "dentry.d_name.name",
	"vfsmount.mnt_root", "mount.mnt", "mount.mnt_parent", "mount.mnt_mountpoint",
	"socket.sk", "sock.sk_protocol", "sock.sk_max_ack_backlog", "sock_common.skc_v6_daddr?",
	"unix_sock.addr?", "unix_sock.peer?", "unix_address.name?",
}

const (
	formPath = iota
	formCutPath
	formText
	formUnix
	formInet
)

// others stands for the objects that have no row of their own.
const others = "(the rest)"

// parseName puts the data of a name record into words.
func parseName(form uint16, data []byte) string {
	switch form {
	case formPath, formCutPath:
		parts := strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
		slices.Reverse(parts)
		if form == formCutPath {
			return "…/" + strings.Join(parts, "/")
		}
		return "/" + strings.Join(parts, "/")
	case formUnix:
		if abstract, ok := bytes.CutPrefix(data, []byte{0}); ok && cString(abstract) != "" {
			return "unix @" + cString(abstract)
		}
		return strings.TrimSpace("unix " + cString(data))
	case formInet:
		return parseEndpoint(data)
	}
	return cString(data)
}

func cString(data []byte) string {
	text, _, _ := bytes.Cut(data, []byte{0})
	return string(text)
}

// Linux's numbers.
const (
	familyInet    = 2
	familyInet6   = 10
	familyNetlink = 16
	familyPacket  = 17
)

var protocols = map[uint16]string{1: "icmp", 6: "tcp", 17: "udp", 58: "icmp", 132: "sctp", 262: "mptcp"}

func parseEndpoint(data []byte) string {
	if len(data) < 24 {
		return "socket"
	}
	word := func(i int) uint16 { return binary.LittleEndian.Uint16(data[16+2*i:]) }
	family, protocol, port, served := word(0), protocols[word(1)], word(2), word(3) != 0
	address := netip.AddrFrom16([16]byte(data)).Unmap()
	switch family {
	case familyInet:
		address = netip.AddrFrom4([4]byte(data))
	case familyInet6:
	case familyNetlink:
		return "netlink"
	case familyPacket:
		return "packet socket"
	default:
		return fmt.Sprintf("socket of family %d", family)
	}
	switch {
	case protocol == "":
		return fmt.Sprintf("IP protocol %d", word(1))
	case served:
		return fmt.Sprintf("%s clients of :%d", protocol, port)
	case port == 0:
		return protocol
	}
	return protocol + " " + netip.AddrPortFrom(address, port).String()
}

// recent keeps at least the last limit entries, and at most twice as many.
type recent[V any] struct {
	limit      int
	young, old map[uint64]V
}

// put reports whether older entries have been dropped to make room.
func (r *recent[V]) put(key uint64, v V) (turned bool) {
	if turned = len(r.young) >= r.limit; turned || r.young == nil {
		r.young, r.old = map[uint64]V{}, r.young
	}
	r.young[key] = v
	return turned
}

func (r *recent[V]) get(key uint64) (V, bool) {
	v, ok := r.young[key]
	if !ok {
		v, ok = r.old[key]
	}
	return v, ok
}
