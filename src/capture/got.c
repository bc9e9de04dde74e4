#include "capture/got.h"

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

_Static_assert(sizeof(void *) == sizeof(Elf64_Addr), "tensorblame needs a 64-bit machine");

struct request {
    const char *prefix;
    struct got_patch *patches;
    size_t count;
};

struct library {
    uintptr_t base;
    uintptr_t dynamic[DT_JMPREL + 1]; /* values by tag */
    uintptr_t relro_start, relro_end; /* the pages that the loader made read-only */
};

/* glibc relocates the dynamic section's addresses in place; musl does not. */
static const void *table(const struct library *library, int tag) {
    uintptr_t address = library->dynamic[tag];
    return (const void *)(address < library->base ? address + library->base : address);
}

static uintptr_t page_of(uintptr_t address) {
    return address & ~((uintptr_t)sysconf(_SC_PAGESIZE) - 1);
}

static bool write_slot(const struct library *library, uintptr_t slot, void *replacement) {
    void *page = (void *)page_of(slot);
    bool read_only = slot >= library->relro_start && slot < library->relro_end;
    if (read_only && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0)
        return false;
    __atomic_store_n((void **)slot, replacement, __ATOMIC_RELEASE);
    if (read_only)
        mprotect(page, 1, PROT_READ);
    return true;
}

static void patch_relocations(const struct library *library, int start_tag, int size_tag,
                              const struct request *request) {
    const Elf64_Rela *relocations = table(library, start_tag);
    const Elf64_Sym *symbols = table(library, DT_SYMTAB);
    const char *names = table(library, DT_STRTAB);
    for (size_t i = 0; i < library->dynamic[size_tag] / sizeof *relocations; i++) {
        size_t symbol = ELF64_R_SYM(relocations[i].r_info);
        if (symbol == STN_UNDEF || relocations[i].r_addend != 0)
            continue;
        for (size_t k = 0; k < request->count; k++) {
            struct got_patch *patch = &request->patches[k];
            if (strcmp(names + symbols[symbol].st_name, patch->symbol) == 0)
                patch->slots += write_slot(library, library->base + relocations[i].r_offset,
                                           patch->replacement);
        }
    }
}

static const char *file_name(const struct dl_phdr_info *info) {
    const char *slash = strrchr(info->dlpi_name, '/');
    return slash ? slash + 1 : info->dlpi_name;
}

static struct library describe(const struct dl_phdr_info *info) {
    struct library library = {.base = info->dlpi_addr};
    for (size_t i = 0; i < info->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &info->dlpi_phdr[i];
        uintptr_t start = library.base + segment->p_vaddr;
        if (segment->p_type == PT_GNU_RELRO) {
            library.relro_start = page_of(start);
            library.relro_end = page_of(start + segment->p_memsz);
        }
        if (segment->p_type == PT_DYNAMIC)
            for (const Elf64_Dyn *entry = (const Elf64_Dyn *)start; entry->d_tag; entry++)
                if (entry->d_tag > 0 && entry->d_tag <= DT_JMPREL)
                    library.dynamic[entry->d_tag] = entry->d_un.d_val;
    }
    return library;
}

static int patch_library(struct dl_phdr_info *info, size_t size, void *context) {
    (void)size;
    const struct request *request = context;
    if (strncmp(file_name(info), request->prefix, strlen(request->prefix)) != 0)
        return 0;
    struct library library = describe(info);
    patch_relocations(&library, DT_RELA, DT_RELASZ, request);
    if (library.dynamic[DT_PLTREL] == DT_RELA)
        patch_relocations(&library, DT_JMPREL, DT_PLTRELSZ, request);
    return 0;
}

void got_patch_libraries(const char *prefix, struct got_patch *patches, size_t count) {
    dl_iterate_phdr(patch_library, &(struct request){prefix, patches, count});
}

struct slot_write {
    uintptr_t slot;
    void *replacement;
    bool done;
};

static int write_if_inside(struct dl_phdr_info *info, size_t size, void *context) {
    (void)size;
    struct slot_write *write = context;
    for (size_t i = 0; i < info->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &info->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_W &&
            write->slot - (info->dlpi_addr + segment->p_vaddr) < segment->p_memsz) {
            struct library library = describe(info);
            write->done = write_slot(&library, write->slot, write->replacement);
            return 1;
        }
    }
    return 0;
}

bool got_patch_slot(void **slot, void *replacement) {
    struct slot_write write = {(uintptr_t)slot, replacement, false};
    dl_iterate_phdr(write_if_inside, &write);
    return write.done;
}

struct code_search {
    const char *library;
    struct address_range found;
};

static int find_code(struct dl_phdr_info *info, size_t size, void *context) {
    (void)size;
    struct code_search *search = context;
    if (strcmp(file_name(info), search->library) != 0)
        return 0;
    for (size_t i = 0; i < info->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &info->dlpi_phdr[i];
        uintptr_t start = info->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
            search->found = (struct address_range){start, start + segment->p_memsz};
    }
    return 1;
}

struct address_range got_find_code(const char *library) {
    struct code_search search = {.library = library};
    dl_iterate_phdr(find_code, &search);
    return search.found;
}

void *got_find_symbol(const char *library, const char *symbol) {
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle)
        return NULL;
    void *address = dlsym(handle, symbol);
    dlclose(handle);
    return address;
}
