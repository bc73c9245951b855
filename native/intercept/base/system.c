#include "base/system.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { TEXT_BYTES = 4096, MAX_CPU_SETS = 8 };

void system_text(const char *path, char *text, size_t size) {
    /* Raw calls, as open and read would make a launch a cancellation point. */
    int saved_errno = errno;
    long file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    long length = file < 0 ? 0 : syscall(SYS_read, file, text, size - 1);
    text[length > 0 ? length : 0] = 0;
    if (file >= 0)
        syscall(SYS_close, file);
    errno = saved_errno;
}

uint64_t system_number(const char *path, const char *label, uint64_t otherwise) {
    char text[TEXT_BYTES];
    system_text(path, text, sizeof text);
    const char *at = strstr(text, label);
    if (!at)
        return otherwise;
    at += strlen(label);
    at += strspn(at, " \t");
    return isdigit((unsigned char)*at) ? strtoull(at, NULL, 10) : otherwise;
}

static uint64_t cgroup_number(const char *folder, const char *file, const char *label,
                              uint64_t otherwise) {
    char path[PATH_MAX + NAME_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder, file);
    return system_number(path, label, otherwise);
}

/* Finds `controller`'s line in /proc/self/cgroup. Version 2 has the one with no controller. */
static const char *cgroup_path(char *listing, const char *controller) {
    char *lines = NULL;
    for (char *line = strtok_r(listing, "\n", &lines); line; line = strtok_r(NULL, "\n", &lines)) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        while (line && controllers)
            if (strcmp(strsep(&controllers, ","), controller) == 0)
                return line;
    }
    return NULL;
}

/* Visits this process's cgroup and those above it, in both versions of the hierarchy. */
static void visit_cgroups(const char *controller, void (*visit)(const char *, void *), void *data) {
    const char *hierarchies[] = {"", controller};
    for (size_t i = 0; i < COUNT_OF(hierarchies); i++) {
        char listing[TEXT_BYTES], folder[PATH_MAX];
        system_text("/proc/self/cgroup", listing, sizeof listing);
        const char *path = cgroup_path(listing, hierarchies[i]);
        if (!path)
            continue;
        int root = snprintf(folder, sizeof folder, "/sys/fs/cgroup/%s", hierarchies[i]);
        (void)snprintf(folder + root, sizeof folder - (size_t)root, "%s/", path);
        for (char *slash; (slash = strrchr(folder + root, '/'));) {
            *slash = 0;
            visit(folder, data);
        }
    }
}

static void limit_cores(const char *folder, void *cores) {
    uint64_t quota = cgroup_number(folder, "cpu.max", "", 0);
    uint64_t period = cgroup_number(folder, "cpu.max", " ", 0);
    if (!quota) {
        quota = cgroup_number(folder, "cpu.cfs_quota_us", "", 0);
        period = cgroup_number(folder, "cpu.cfs_period_us", "", 0);
    }
    if (quota && period)
        *(unsigned *)cores = (unsigned)smaller(*(unsigned *)cores, quota / period);
}

unsigned system_usable_cores(void) {
    cpu_set_t allowed[MAX_CPU_SETS];
    if (sched_getaffinity(0, sizeof allowed, allowed) != 0)
        return 1;
    unsigned cores = (unsigned)CPU_COUNT_S(sizeof allowed, allowed);
    visit_cgroups("cpu", limit_cores, &cores);
    return cores;
}

static void limit_memory(const char *folder, void *data) {
    struct memory *memory = data;
    uint64_t limit =
        smaller(cgroup_number(folder, "memory.max", "", UINT64_MAX),
                smaller(cgroup_number(folder, "memory.high", "", UINT64_MAX),
                        cgroup_number(folder, "memory.limit_in_bytes", "", UINT64_MAX)));
    uint64_t used = larger(cgroup_number(folder, "memory.current", "", 0),
                           cgroup_number(folder, "memory.usage_in_bytes", "", 0));
    uint64_t reclaimable = cgroup_number(folder, "memory.stat", "\ninactive_file", 0);
    memory->limit = smaller(memory->limit, limit);
    memory->available = smaller(memory->available, excess(limit, excess(used, reclaimable)));
}

struct memory system_memory(void) {
    struct memory memory = {system_number("/proc/meminfo", "MemTotal:", 0) << 10,
                            system_number("/proc/meminfo", "MemAvailable:", 0) << 10};
    visit_cgroups("memory", limit_memory, &memory);
    return memory;
}
