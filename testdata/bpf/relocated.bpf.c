// Programs whose instructions depend on the kernel. Each returns what it was told.
#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

struct task_struct {
    int pid;
    int missing;
} __attribute__((preserve_access_index));

struct pt_regs {
    long r15, r14;
} __attribute__((preserve_access_index));

extern int CONFIG_HZ __kconfig;
extern int CONFIG_OPTIONAL __kconfig __weak;
extern int CONFIG_REQUIRED __kconfig;

SEC("uprobe")
int offset(void) { return bpf_core_field_offset(struct task_struct, pid); }

SEC("uprobe")
int guarded(void) {
    if (bpf_core_field_exists(struct task_struct, missing)) {
        return bpf_core_field_offset(struct task_struct, missing);
    }
    return 0;
}

SEC("uprobe")
int unguarded(void) { return bpf_core_field_offset(struct task_struct, missing); }

SEC("uprobe")
long context(struct pt_regs *ctx) { return ctx->r14; }

SEC("uprobe")
int options(void) { return CONFIG_HZ == 250 && !CONFIG_OPTIONAL ? 0 : CONFIG_REQUIRED; }

char LICENSE[] SEC("license") = "Dual MIT/GPL";
