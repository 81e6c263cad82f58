// Functions with each kind of frame that Mach-O's unwind tables describe. They call no library, so their code runs on
// Linux too. thread_start calls them for ever.

#define KEPT __attribute__((noinline))

// A stub leads here. The tests bind it to leaf.
int outside(int n);

static volatile int sink;
static int (*volatile pointer)(int);

KEPT int leaf(int n) { return n + sink; }

static inline __attribute__((always_inline)) int inlined(int n) {
    sink = n; // INLINED
    return sink * 3;
}

KEPT static int saves_all(int n) {
#ifdef __x86_64__
    __asm__ volatile("xor %%ebx, %%ebx; xor %%r12d, %%r12d; xor %%r15d, %%r15d" ::: "rbx", "r12", "r15");
#else
    __asm__ volatile("mov x19, xzr; mov x22, xzr; mov x28, xzr" ::: "x19", "x22", "x28", "d8");
#endif
    return inlined(n); // CALLER
}

KEPT int keeps_values(int n) {
    int a = leaf(n), b = leaf(a), c = leaf(b), d = leaf(c), e = leaf(d), f = saves_all(e);
    return leaf(f) ^ (a * b) ^ (c * d) ^ (e * n);
}

KEPT int small_leaf_frame(int n) {
    volatile int words[64];
    words[n & 63] = n;
    return words[n & 63];
}

// Too large for an encoding to hold its size.
KEPT int large_frame(int n) {
    volatile int words[3000];
    words[n & 63] = keeps_values(n);
    return small_leaf_frame(words[n & 63]) + n;
}

KEPT int variable_frame(int n) {
    volatile char bytes[(n & 7) + 16];
    bytes[0] = (char)large_frame(n);
    return bytes[0];
}

KEPT int realigned(int n) {
    volatile _Alignas(128) int word = variable_frame(n);
    return word;
}

KEPT int late_prologue(int n) {
    if (n & 1) {
        return sink;
    }
    return leaf(n) * outside(n);
}

KEPT int tail_call(int n) { return late_prologue(leaf(n) + n); }

KEPT int indirect_tail_call(int n) { return pointer(leaf(n) + n); }

KEPT int cases(int n) {
    switch (n) {
    case 0:
        return leaf(1) + 1;
    case 1:
        return tail_call(2) * 3;
    case 2:
        return indirect_tail_call(3) - 5;
    case 3:
        return realigned(4) ^ 7;
    case 4:
        return late_prologue(5) | 9;
    default:
        return late_prologue(6) & 11;
    }
}

// It saves registers that no encoding has, and so needs DWARF.
KEPT __attribute__((preserve_most)) void unusual(int n) { sink = cases(n) + 1; }

// The loader must adjust these.
int (*const table[])(int) = {leaf, cases};

KEPT void work(void) {
    pointer = leaf;
    for (volatile int i = 0; i < 6; i++) {
        unusual(i);
    }
}

#ifdef __x86_64__
__attribute__((force_align_arg_pointer))
#endif
void thread_start(void) {
    for (;;) {
        work();
    }
}
