#include "board.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static struct board *board;
/* A process owns slot i while it locks byte i. A mapping would keep the lock alive in a forked
 * child, so this descriptor is never mapped. */
static int lock_file = -1;

void card_uuid(int card, unsigned char uuid[UUID_BYTES]) {
    memcpy(uuid, "APEX-simulated-", UUID_BYTES);
    uuid[UUID_BYTES - 1] = (unsigned char)card;
}

int board_open_file(const char *suffix, size_t size) {
    const char *folder = getenv("APEX_DIR");
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/apex-simulator-%u.%s",
                   folder && *folder ? folder : "/dev/shm", geteuid(), suffix);
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    struct stat status;
    if (file < 0 || (fstat(file, &status) == 0 && status.st_uid == geteuid() &&
                     posix_fallocate(file, 0, (off_t)size) == 0))
        return file;
    close(file);
    return -1;
}

struct board *board_open(void) {
    static struct board private_board;
    if (board)
        return board;
    board = &private_board;
    int file = board_open_file("board", sizeof *board);
    if (file < 0)
        return board;
    void *mapping = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (mapping != MAP_FAILED) {
        board = mapping;
        lock_file = board_open_file("board", sizeof *board);
    }
    return board;
}

static struct flock slot_lock(size_t slot) {
    return (struct flock){.l_type = F_WRLCK, .l_start = (off_t)slot, .l_len = 1};
}

struct board_process *board_join(void) {
    static struct board_process unlisted;
    board_open();
    for (size_t slot = 0; slot < BOARD_PROCESSES; slot++) {
        struct flock lock = slot_lock(slot);
        if (fcntl(lock_file, F_OFD_SETLK, &lock) != 0)
            continue;
        struct board_process *process = &board->processes[slot];
        memset(process, 0, sizeof *process);
        process->pid = getpid();
        return process;
    }
    return &unlisted;
}

void board_leave_in_child(void) {
    if (lock_file >= 0)
        close(lock_file);
    lock_file = -1;
}

bool board_slot_is_live(size_t slot) {
    struct flock lock = slot_lock(slot);
    return fcntl(lock_file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}
