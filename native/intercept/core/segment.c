#include "core/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/guard.h"
#include "core/identity.h"
#include "core/lock.h"
#include "core/options.h"
#include "core/time.h"

/* NCCL and data loaders need shared memory more than APEX does. */
enum { SEGMENTS_TO_LEAVE_ROOM_FOR = 12 };
enum { SEGMENT_BYTES = sizeof(struct apex_segment) };

char segment_space[SEGMENT_BYTES + 2 * SEGMENT_ALIGNMENT];
static char published_path[PATH_MAX + NAME_MAX];

const char *segment_path(void) { return published_path; }

bool segment_has_room(int file, size_t bytes) {
    struct statvfs disk;
    struct rlimit file_size;
    /* Going past the file size limit would raise SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur < bytes)
        return false;
    return fstatvfs(file, &disk) == 0 &&
           (!disk.f_blocks || excess(disk.f_bavail * disk.f_frsize, bytes) / SEGMENT_BYTES >=
                                  SEGMENTS_TO_LEAVE_ROOM_FOR);
}

/* Replacing a mapping of the same size can fail only for lack of kernel memory, and then leaves
 * the old one in place. A raw call, as signal handlers make it and mmap is often interposed. */
static bool map_privately(void) {
    return syscall(SYS_mmap, segment, (size_t)SEGMENT_BYTES, (long)(PROT_READ | PROT_WRITE),
                   (long)(MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED), -1L, 0L) != -1;
}

/* The file was cut short, so the process runs on without it. */
static bool leave_file(const void *fault) {
    return (uintptr_t)fault - (uintptr_t)segment < SEGMENT_BYTES && map_privately();
}

/* The mapping keeps the lock, so the program may close every descriptor. */
static bool map_file(int file) {
    if (flock(file, LOCK_EX | LOCK_NB) != 0 || posix_fallocate(file, 0, SEGMENT_BYTES) != 0)
        return false;
    char *shared =
        mmap(NULL, SEGMENT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
    if (shared == MAP_FAILED)
        return false;
    guard_start(leave_file);
    lock();
    memcpy(shared, segment, offsetof(struct apex_segment, names));
    bool is_mapped = mremap(shared, SEGMENT_BYTES, SEGMENT_BYTES, MREMAP_MAYMOVE | MREMAP_FIXED,
                            segment) != MAP_FAILED;
    if (!is_mapped) {
        munmap(shared, SEGMENT_BYTES);
        map_privately();
    }
    unlock();
    return is_mapped;
}

static void publish_in(int folder) {
    char partial[NAME_MAX], name[NAME_MAX], folder_path[PATH_MAX];
    const struct apex_identity *identity = &segment->identity;
    (void)snprintf(partial, sizeof partial, "%016" PRIx64 ".new", identity->id);
    (void)snprintf(name, sizeof name, "%s-%d-%016" PRIx64 ".apex",
                   *options()->run ? options()->run : "0", identity->pid, identity->id);
    int file = openat(folder, partial, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        return;
    if (!map_file(file) || renameat(folder, partial, folder, name) != 0)
        unlinkat(folder, partial, 0);
    else if (apex_folder_path(folder_path, sizeof folder_path) == 0)
        (void)snprintf(published_path, sizeof published_path, "%s/%s", folder_path, name);
    close(file);
}

void segment_publish(void) {
    identity_describe(&segment->identity);
    int folder = apex_folder_open();
    if (folder < 0)
        return;
    apex_folder_clean(folder);
    if (segment_has_room(folder, SEGMENT_BYTES))
        publish_in(folder);
    close(folder);
}

COLD uint64_t segment_wake_readers(uint64_t now) {
    static uint64_t last_call;
    uint64_t pause = ticks_in_microseconds(APEX_PAUSE_MILLISECONDS * UINT64_C(1000));
    if (excess(now, last_call) > pause && *published_path) {
        int saved_errno = errno;
        utimensat(AT_FDCWD, published_path, NULL, AT_SYMLINK_NOFOLLOW);
        errno = saved_errno;
    }
    segment->counters.last_call_ticks = last_call = now;
    return now + pause / 2;
}

void segment_at_exit(void) {
    if (*published_path && !*options()->run)
        unlink(published_path);
}

void segment_after_fork(void) {
    *published_path = 0;
    map_privately();
    guard_after_fork();
}
