// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Gives files, sockets and disks a number, and sends the name of each once. The name is read here because the
// descriptor may be closed, and the process gone, before xtop could look.
#ifndef XTOP_NAMES_H
#define XTOP_NAMES_H

#include "../capture/records.h"

#ifndef OWN_FIELDS
#define OWN_FIELDS
#endif

// nameFields in names.go lists them in this order.
const volatile struct {
    __u32 f_inode, f_mount, f_dentry, f_private, i_mode;
    __u32 d_parent, d_hash, d_name;
    __u32 mnt_root, mnt, mnt_parent, mnt_mountpoint;
    __u32 socket_sk, sk_protocol, sk_max_ack_backlog, skc_v6_daddr;
    __u32 unix_addr, unix_peer, unix_name;
    OWN_FIELDS
} fields = {};

enum form { FORM_PATH, FORM_CUT_PATH, FORM_TEXT, FORM_UNIX, FORM_INET };

#define NAME_SIZE 256
#define MAX_DEPTH 24
#define PIPES 2

struct name {
    __u32 kind;
    __u16 form;
    __u16 size;
    __u64 object;
    __u8 data[2 * NAME_SIZE]; // a path is its parts, last first, each ending in NUL
};

// A server's connections count as one, by their local port, and a client's by their peer.
struct endpoint {
    __u8 address[16];
    __u16 family;
    __u16 protocol;
    __u16 port;
    __u16 served;
};

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 4096);
    __type(key, __u64);
    __type(value, __u32);
} named SEC(".maps");

static __always_inline __u64 mix(__u64 a, __u64 b) {
    a = (a ^ (a >> 29)) * 0x9e3779b97f4a7c15ULL;
    return (a ^ (a >> 32)) + b;
}

static __always_inline __u16 kernel_u16(__u64 addr) {
    __u16 value;
    bpf_probe_read_kernel(&value, sizeof value, (void *)addr);
    return value;
}

// begin_name returns a record to fill in and submit, or NULL if xtop knows the name or the ring is full.
static __always_inline struct name *begin_name(__u64 object, enum form form) {
    __u32 now = control.names;
    __u32 *sent = bpf_map_lookup_elem(&named, &object);
    struct name *name = sent && *sent == now ? 0 : bpf_ringbuf_reserve(&ring, sizeof *name, 0);
    if (name) {
        bpf_map_update_elem(&named, &object, &now, BPF_ANY);
        name->kind = KIND_NAME;
        name->form = form;
        name->size = NAME_SIZE;
        name->object = object;
    }
    return name;
}

// name_text names an object by a string in the kernel.
// name_text sends at most length bytes, for text that need not end in NUL.
__noinline int name_text(__u64 object, __u64 form, __u64 text, __u32 length) {
    struct name *name = begin_name(object, form);
    if (name) {
        bpf_probe_read_kernel(name->data, NAME_SIZE / 2, (void *)text);
        name->size = length < NAME_SIZE / 2 ? length : NAME_SIZE / 2;
        bpf_ringbuf_submit(name, ring_flags());
    }
    return 0;
}

__noinline int name_path(__u64 object, __u64 dentry, __u64 vfsmount) {
    struct name *name = begin_name(object, FORM_CUT_PATH);
    if (!name) {
        return 0;
    }
    __u64 mount = vfsmount - fields.mnt;
    name->size = 0; // kept in the record, where the verifier does not follow its value from round to round
    for (int i = 0; i < MAX_DEPTH; i++) {
        __u64 size = *(volatile __u16 *)&name->size;
        if (size >= NAME_SIZE) {
            break;
        }
        if (dentry == kernel_u64(mount + fields.mnt + fields.mnt_root)) {
            __u64 above = kernel_u64(mount + fields.mnt_parent);
            if (above == mount) {
                name->form = FORM_PATH;
                break;
            }
            dentry = kernel_u64(mount + fields.mnt_mountpoint);
            mount = above;
            continue;
        }
        long length = bpf_probe_read_kernel_str(name->data + size, NAME_SIZE, (void *)kernel_u64(dentry + fields.d_name));
        if (length <= 0) {
            break;
        }
        name->size = size + length;
        __u64 parent = kernel_u64(dentry + fields.d_parent);
        if (parent == dentry) { // in no folder, as an eventfd or a memfd
            name->form = FORM_TEXT;
            break;
        }
        dentry = parent;
    }
    bpf_ringbuf_submit(name, ring_flags());
    return 0;
}

#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10

// The start of struct sock_common, which the kernel keeps as it is for its own lookups.
struct sock_start {
    __u32 peer, local, hash;
    __u16 peer_port, port, family;
};

static __always_inline __u64 name_unix(__u64 sk) {
    __u64 address = 0;
    if (fields.unix_addr != MISSING) {
        address = kernel_u64(sk + fields.unix_addr);
        address = address ? address : kernel_u64(kernel_u64(sk + fields.unix_peer) + fields.unix_addr);
    }
    // The address's length follows its count of references, and the path its family.
    __u64 path = address ? address + fields.unix_name + 2 : 0;
    __u32 length = kernel_u32(address + 4);
    __u64 object = mix(mix(address, length), AF_UNIX + PIPES);
    name_text(object, FORM_UNIX, path, length - 2);
    return object;
}

__noinline __u64 name_socket(__u64 sk) {
    struct sock_start start;
    bpf_probe_read_kernel(&start, sizeof start, (void *)sk);
    if (start.family == AF_UNIX) {
        return name_unix(sk);
    }
    union {
        struct endpoint is;
        __u64 words[3];
    } end = {.words = {}};
    end.is.family = start.family;
    end.is.protocol = kernel_u16(sk + fields.sk_protocol);
    if (start.family == AF_INET || start.family == AF_INET6) {
        // An accepted socket inherits its listener's backlog.
        end.is.served = kernel_u32(sk + fields.sk_max_ack_backlog) != 0;
        end.is.port = end.is.served ? start.port : __builtin_bswap16(start.peer_port);
        if (!end.is.served && start.family == AF_INET) {
            end.words[0] = start.peer;
        } else if (!end.is.served && fields.skc_v6_daddr != MISSING) {
            bpf_probe_read_kernel(end.is.address, sizeof end.is.address, (void *)(sk + fields.skc_v6_daddr));
        }
    }
    __u64 object = mix(mix(mix(end.words[0], end.words[1]), end.words[2]), 0);
    struct name *name = begin_name(object, FORM_INET);
    if (name) {
        __builtin_memcpy(name->data, &end, sizeof end);
        bpf_ringbuf_submit(name, ring_flags());
    }
    return object;
}

#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define S_IFIFO 0010000

// name_file returns the number of what a struct file has open, or 0 if file is NULL.
__noinline __u64 name_file(__u64 file) {
    if (!file) {
        return 0;
    }
    __u16 type = kernel_u16(kernel_u64(file + fields.f_inode) + fields.i_mode) & S_IFMT;
    if (type == S_IFSOCK) {
        return name_socket(kernel_u64(kernel_u64(file + fields.f_private) + fields.socket_sk));
    }
    __u64 dentry = kernel_u64(file + fields.f_dentry);
    __u64 parent = kernel_u64(dentry + fields.d_parent);
    if (type == S_IFIFO && parent == dentry) {
        return PIPES;
    }
    // Nameless folders aside, the address of the folder and the hash of the last part stand for the path.
    __u64 object = mix(parent == dentry ? 0 : parent, kernel_u64(dentry + fields.d_hash));
    name_path(object, dentry, kernel_u64(file + fields.f_mount));
    return object;
}

#endif
