// Made by xtop bpf compile for amd64. Do not edit.
//
// Nothing needs setting up, and any thread or signal handler may call any function at any time. A map's functions return
// 0 or a negated error number of Linux, and take the flags of bpf_map_update_elem. A walk starts after NULL, and ends
// with -ENOENT. A read of a ring returns the record's whole length, of which it copies what fits, or -EAGAIN.
#ifndef LIMIT_COMPILED_H
#define LIMIT_COMPILED_H

#include <stddef.h>
#include <stdint.h>
#if __STDC_HOSTED__
#include <stdio.h>
#include <string.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

// What a program needs while it runs. With NULL for it, a call makes one on the stack. One that is kept starts zeroed,
// serves one call at a time, and saves asking the kernel for the thread's id at each.
struct __attribute__((aligned(16))) limit_thread {
    unsigned char frames[8192];
    uint64_t pid_tgid; // zero it in the child of a fork, and when another thread takes over
    uint64_t cookie;   // for bpf_get_attach_cookie
    uint64_t func_ip;  // for bpf_get_func_ip
    uint64_t helpers[149];
};

struct limit_bss_variables {
    uint64_t requests;
};

// Reads 8 bytes of its context, and makes no system call.
// Takes at most 464 bytes of stack, or 4752 without a thread.
uint64_t limit_admit(const void *context, struct limit_thread *thread);

// Global variables.
struct limit_bss_variables *limit_bss(void);

// A ring of 4096 bytes.
long limit_denied_read(void *record, size_t room);
uint64_t limit_denied_lost(void);

// LRUHash of 1024 entries, with keys of 4 bytes and values of 8.
int limit_used_lookup(const uint32_t *key, uint64_t *value);
int limit_used_update(const uint32_t *key, const uint64_t *value, uint64_t flags);
int limit_used_delete(const uint32_t *key);
int limit_used_next_key(const uint32_t *after, uint32_t *key);

// A run that uses a per-CPU map has a slot to itself. One that finds none free returns 0 at once, and is counted.
#define LIMIT_SLOTS 128
uint64_t limit_missed(void);

#ifdef __cplusplus
}
#endif
#endif
