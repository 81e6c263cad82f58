// Steps aside for the process's own profiler. CUPTI serves one subscriber, and torch.profiler gives up on the GPU
// for good if its first attempt fails, so the agent must be gone before that attempt reaches CUPTI. It points the
// process's imports of cuptiSubscribe at a function of its own for as long as it holds CUPTI.
#include <elf.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent.h"

static int subscribe_after_us(void **subscriber, cupti_callback *callback, void *user) {
    control_yield();
    return cupti.subscribe(subscriber, callback, user);
}

// A profiler that wants activity records alone never subscribes.
static int register_after_us(cupti_buffer_request *request, cupti_buffer_return *give_back) {
    control_yield();
    return cupti.register_buffers(request, give_back);
}

struct imports {
    const ElfW(Dyn) * dynamic;
    const ElfW(Sym) * symbols;
    const char *strings;
    uintptr_t base, protected_start, protected_end;
};

static uintptr_t dynamic_value(const struct imports *object, ElfW(Sxword) tag) {
    for (const ElfW(Dyn) *entry = object->dynamic; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == tag) {
            return entry->d_un.d_val;
        }
    }
    return 0;
}

// The loader relocates these addresses in place, except where the table is read-only.
static const void *dynamic_address(const struct imports *object, ElfW(Sxword) tag) {
    uintptr_t address = dynamic_value(object, tag);
    return (const void *)(address && address < object->base ? address + object->base : address);
}

static void redirect(const struct imports *object, uintptr_t slot, void *function) {
    uintptr_t page_size = (uintptr_t)getpagesize();
    uintptr_t page = slot & -page_size;
    bool is_protected = page >= (object->protected_start & -page_size) && page < (object->protected_end & -page_size);
    if (*(void **)slot == function || (is_protected && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE))) {
        return;
    }
    atomic_store((_Atomic(void *) *)slot, function);
    if (is_protected) {
        mprotect((void *)page, page_size, PROT_READ);
    }
}

static void redirect_table(const struct imports *object, const ElfW(Rela) * table, size_t first, size_t size, bool on) {
    for (size_t i = first; table && i < size / sizeof(*table); i++) {
        uint32_t type = ELF64_R_TYPE(table[i].r_info);
        if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) {
            continue;
        }
        const ElfW(Sym) *symbol = &object->symbols[ELF64_R_SYM(table[i].r_info)];
        const char *name = symbol->st_shndx == SHN_UNDEF ? object->strings + symbol->st_name : "";
        uintptr_t slot = object->base + table[i].r_offset;
        if (strcmp(name, "cuptiSubscribe") == 0) {
            redirect(object, slot, on ? (void *)subscribe_after_us : (void *)cupti.subscribe);
        } else if (strcmp(name, "cuptiActivityRegisterCallbacks") == 0) {
            redirect(object, slot, on ? (void *)register_after_us : (void *)cupti.register_buffers);
        }
    }
}

static bool needs_cupti(const struct imports *object) {
    for (const ElfW(Dyn) *entry = object->dynamic; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_NEEDED && strstr(object->strings + entry->d_un.d_val, "libcupti")) {
            return true;
        }
    }
    return false;
}

static int visit(struct dl_phdr_info *info, size_t size, void *on) {
    (void)size;
    struct imports object = {.base = info->dlpi_addr};
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
        if (segment->p_type == PT_DYNAMIC) {
            object.dynamic = (const ElfW(Dyn) *)(object.base + segment->p_vaddr);
        } else if (segment->p_type == PT_GNU_RELRO) {
            object.protected_start = object.base + segment->p_vaddr;
            object.protected_end = object.protected_start + segment->p_memsz;
        }
    }
    if (!object.dynamic) {
        return 0;
    }
    object.symbols = dynamic_address(&object, DT_SYMTAB);
    object.strings = dynamic_address(&object, DT_STRTAB);
    if (object.symbols && object.strings && needs_cupti(&object)) {
        // Relative relocations come first and name no symbol; PyTorch has half a million.
        redirect_table(&object, dynamic_address(&object, DT_RELA), dynamic_value(&object, DT_RELACOUNT),
                       dynamic_value(&object, DT_RELASZ), *(bool *)on);
        redirect_table(&object, dynamic_address(&object, DT_JMPREL), 0, dynamic_value(&object, DT_PLTRELSZ), *(bool *)on);
    }
    return 0;
}

void rivals_watch(bool on) { dl_iterate_phdr(visit, &on); }
