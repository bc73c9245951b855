/* Finding functions: by name and version, and hiding those that this driver is to lack. */
#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "call.h"

/* The linker marks the ends of the section that ENTER fills. */
extern struct entry *first_entry[] __asm__("__start_sim_entries")
    __attribute__((visibility("hidden")));
extern struct entry *end_of_entries[] __asm__("__stop_sim_entries")
    __attribute__((visibility("hidden")));

#define FOR_EACH_ENTRY(slot)                                                                       \
    for (struct entry * *(slot) = first_entry; (slot) < end_of_entries; (slot)++)

static bool is_missing(const struct entry *entry) {
    if (!settings.extra_function && strcmp(entry->symbol, "cuFutureFill") == 0)
        return true;
    return entry->since > settings.driver_version || is_hidden_by_setting(entry->symbol);
}

/* The loader skips a symbol that has no value, so dlsym fails as it does on an older driver. */
static void unexport(const struct entry *entry) {
    Dl_info info;
    ElfW(Sym) *symbol = NULL;
    if (!dladdr1(entry->address, &info, (void **)&symbol, RTLD_DL_SYMENT) || !symbol)
        return;
    char *start = (char *)symbol;
    char *page = start - (uintptr_t)start % (uintptr_t)getpagesize();
    size_t size = (size_t)(start - page) + sizeof *symbol;
    /* Executable as well, since some linkers put code on the same page. */
    // NOLINTNEXTLINE(clang-analyzer-security.MmapWriteExec)
    if (mprotect(page, size, PROT_READ | PROT_WRITE | PROT_EXEC) != 0)
        return;
    symbol->st_value = 0;
    symbol->st_shndx = SHN_UNDEF;
    mprotect(page, size, PROT_READ | PROT_EXEC);
}

__attribute__((constructor(102))) static void hide_missing_functions(void) {
    FOR_EACH_ENTRY(entry) {
        if (is_missing(*entry))
            unexport(*entry);
    }
}

static bool is_per_thread(const struct entry *entry) { return strstr(entry->symbol, "_pt"); }

static CUdriverProcAddressQueryResult find(const char *name, int version, bool per_thread,
                                           void **address) {
    CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    size_t length = strlen(name);
    int best = 0;
    *address = NULL;
    FOR_EACH_ENTRY(slot) {
        const struct entry *entry = *slot;
        if (!has_base_name(entry->symbol, name, length) || is_missing(entry))
            continue;
        status = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        int rank = 2 * entry->since + is_per_thread(entry);
        if (entry->since <= version && rank > best && (per_thread || !is_per_thread(entry))) {
            best = rank;
            *address = entry->address;
        }
    }
    return *address ? CU_GET_PROC_ADDRESS_SUCCESS : status;
}

static CUresult look_up(const char *name, void **address, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *status) {
    REQUIRE_VALUE(name && address && version <= settings.driver_version);
    REQUIRE_VALUE(flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    CUdriverProcAddressQueryResult found =
        find(name, version, flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, address);
    if (status)
        *status = found;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **address, int version, cuuint64_t flags) {
    ENTER_ANY_TIME(cuGetProcAddress, 11030);
    TRY(look_up(name, address, version, flags, NULL));
    return *address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuGetProcAddress_v2(const char *name, void **address, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    ENTER_ANY_TIME(cuGetProcAddress_v2, 12000);
    return look_up(name, address, version, flags, status);
}

static CUresult private_function(void) { return CUDA_ERROR_NOT_SUPPORTED; }

/* Only the all-zero id has a table: a runtime that asks for a real one must fail cleanly. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    ENTER_ANY_TIME(cuGetExportTable, 3000);
    static const CUuuid dummy_id;
    static const struct {
        size_t size;
        CUresult (*function)(void);
    } dummy = {sizeof dummy, private_function};
    REQUIRE_VALUE(table && id && memcmp(id, &dummy_id, sizeof *id) == 0);
    *table = &dummy;
    return CUDA_SUCCESS;
}

/* For tests: how many calls have reached a function, or with NULL any function. */
EXPORT uint64_t apexSimulatorCalls(const char *name) {
    uint64_t calls = 0;
    driver_lock();
    FOR_EACH_ENTRY(entry) {
        const char *symbol = (*entry)->symbol;
        if (!name || strcmp(symbol, name) == 0 || has_base_name(symbol, name, strlen(name)))
            calls += (*entry)->calls;
    }
    driver_unlock();
    return calls;
}
