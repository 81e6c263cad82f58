// SPDX-License-Identifier: MIT OR GPL-2.0-only
//
// Samples the threads of one job on a timer for each CPU.

//go:build ignore

#include "../../../internal/capture/capture.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

SEC("perf_event")
int on_timer(void *ctx) {
    struct sample *sample = capture_begin();
    if (sample) {
        capture_send(ctx, sample);
    }
    return 0;
}
