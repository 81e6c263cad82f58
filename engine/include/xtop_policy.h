// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Rules that one object enforces in two ways: inside the process under --override, and by the kernel under --lsm.
// Include it after bpf_helpers.h. A rule returns 0 to allow, or a negative errno. docs/policies.md has the details.
//
// xtop knows these programs by the prefix xtop_: it picks one form without comment, and misses no system call that a
// process never makes.
#pragma once

// A rule may read this much of a path.
#define XTOP_PATH_MAX 256

// XTOP_ON_OPEN(path, flags) { ... } decides on each file that is opened. flags are those of open(2).
#define XTOP_ON_OPEN(path, flags)                                                                                      \
    static int xtop_open_rule(const char *, unsigned);                                                                 \
    XTOP_OLD_OPENS_                                                                                                    \
    XTOP_OPENS_(openat, 1, e->args[2])                                                                                 \
    XTOP_OPENS_(openat2, 1, xtop_word_at(e->args[2]))                                                                  \
    XTOP_OPENS_IN_KERNEL_                                                                                              \
    static __noinline int xtop_open_rule(const char *(path), __attribute__((unused)) unsigned(flags))

// XTOP_ON_WRITE() { ... } decides on each write to a file, a pipe or a socket.
#define XTOP_ON_WRITE()                                                                                                \
    static int xtop_write_rule(void);                                                                                  \
    XTOP_WRITES_(write) XTOP_WRITES_(writev) XTOP_WRITES_(pwrite64) XTOP_WRITES_(pwritev) XTOP_WRITES_(pwritev2)       \
    SEC("lsm/file_permission") int xtop_file_permission(const __u64 *args) {                                           \
        enum { MAY_WRITE = 2 };                                                                                        \
        return args[1] & MAY_WRITE ? xtop_verdict(xtop_write_rule()) : 0;                                              \
    }                                                                                                                  \
    static __noinline int xtop_write_rule(void)

// Whether path is top, or lies below it.
static __always_inline int xtop_path_within(const char *path, const volatile char top[XTOP_PATH_MAX]) {
    for (int i = 0; i < XTOP_PATH_MAX; i++) {
        char wanted = top[i];
        if (!wanted) {
            return i > 0 && (!path[i] || path[i] == '/' || path[i - 1] == '/');
        }
        if (path[i] != wanted) { // a folder is itself with or without a slash at its end
            return i > 0 && !path[i] && wanted == '/' && i + 1 < XTOP_PATH_MAX && !top[i + 1];
        }
    }
    return 0;
}

// The rest serves the macros above.

struct xtop_system_call {
    __u64 common;
    long number;
    __u64 args[6];
};

// The kernel's verifier must see that the result is an errno.
static __always_inline int xtop_verdict(long result) {
    __asm__ volatile("" : "+r"(result));
    if ((unsigned long)result < -4095UL) {
        result = 0;
    }
    __asm__ volatile("" : "+r"(result));
    return (int)result;
}

static __always_inline int xtop_enforce(struct xtop_system_call *e, long result) {
    return xtop_verdict(result) ? (int)bpf_override_return((void *)e, result) : 0;
}

static __always_inline __u64 xtop_word_at(__u64 address) {
    __u64 word;
    bpf_probe_read_user(&word, sizeof word, (const void *)address);
    return word;
}

#define XTOP_WRITES_(call)                                                                                             \
    SEC("tracepoint/syscalls/sys_enter_" #call) int xtop_##call(struct xtop_system_call *e) {                          \
        return xtop_enforce(e, xtop_write_rule());                                                                     \
    }

// The kernel fails a call whose path cannot be read.
#define XTOP_OPENS_(call, path_index, flags)                                                                           \
    SEC("tracepoint/syscalls/sys_enter_" #call) int xtop_##call(struct xtop_system_call *e) {                          \
        char text[XTOP_PATH_MAX];                                                                                      \
        long size = bpf_probe_read_user_str(text, sizeof text, (const void *)e->args[path_index]);                     \
        return size > 0 ? xtop_enforce(e, xtop_open_rule(text, flags)) : 0;                                            \
    }

#ifdef __TARGET_ARCH_arm64
#define XTOP_OLD_OPENS_
#else
#define XTOP_OLD_OPENS_ XTOP_OPENS_(open, 0, e->args[1]) XTOP_OPENS_(creat, 0, 01101) // O_WRONLY | O_CREAT | O_TRUNC
#endif

// NOLINTBEGIN(bugprone-reserved-identifier): CO-RE matches these to the kernel's by what comes before the underscores
struct path___xtop {
    void *dentry;
};

struct file___xtop {
    struct path___xtop f_path;
    unsigned f_flags;
} __attribute__((preserve_access_index));
// NOLINTEND(bugprone-reserved-identifier)

// bpf_d_path gives the whole path or nothing, and the stack has no room for that. Where it gives nothing, the open fails.
struct xtop_whole_path {
    char text[4096];
};

#define XTOP_OPENS_IN_KERNEL_                                                                                          \
    struct {                                                                                                           \
        __uint(type, BPF_MAP_TYPE_TASK_STORAGE);                                                                       \
        __uint(map_flags, BPF_F_NO_PREALLOC);                                                                          \
        __type(key, int);                                                                                              \
        __type(value, struct xtop_whole_path);                                                                         \
    } _xtop_paths SEC(".maps");                                                                                        \
    SEC("lsm/file_open") int xtop_file_open(struct file___xtop **args) {                                               \
        enum { NO_MEMORY = -12 };                                                                                      \
        struct file___xtop *file = args[0];                                                                            \
        struct xtop_whole_path *whole =                                                                                \
            bpf_task_storage_get(&_xtop_paths, bpf_get_current_task_btf(), 0, BPF_LOCAL_STORAGE_GET_F_CREATE);         \
        long size = whole ? bpf_d_path((void *)&file->f_path, whole->text, sizeof whole->text) : NO_MEMORY;            \
        return xtop_verdict(size < 0 ? size : xtop_open_rule(whole->text, file->f_flags));                             \
    }
