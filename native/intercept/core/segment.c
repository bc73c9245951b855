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
#include <unistd.h>

#include "core/identity.h"
#include "core/lock.h"
#include "core/options.h"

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

static void map_privately(void) {
    /* Replacing a mapping of the same size can fail only for lack of kernel memory, and then
     * leaves the old one in place. */
    void *mapped = mmap(segment, SEGMENT_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    (void)mapped;
}

/* The mapping keeps the lock, so the program may close every descriptor. */
static bool map_file(int file) {
    if (flock(file, LOCK_EX | LOCK_NB) != 0 || posix_fallocate(file, 0, SEGMENT_BYTES) != 0)
        return false;
    char *shared =
        mmap(NULL, SEGMENT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
    if (shared == MAP_FAILED)
        return false;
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

void segment_at_exit(void) {
    if (*published_path && !*options()->run)
        unlink(published_path);
}

void segment_after_fork(void) {
    *published_path = 0;
    map_privately();
}
