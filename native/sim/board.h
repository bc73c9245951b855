/* The simulated cards as every process of one user sees them: CUDA writes here and NVML reads. */
#ifndef SIM_BOARD_H
#define SIM_BOARD_H

#include <stdatomic.h>

#include "settings.h"

#define DEVICE_NAME "APEX simulated GPU"
#define PCI_BUS_ID_FORMAT "0000:%02X:00.0"

enum { BOARD_PROCESSES = 128, FIRST_PCI_BUS = 16, MAX_SM_MHZ = 1980, MEMORY_MHZ = 2619 };
enum { COMPUTE_MAJOR = 9, COMPUTE_MINOR = 0, UUID_BYTES = 16 };

struct board_process {
    atomic_int pid;
    atomic_int contexts[MAX_DEVICES];
    _Atomic uint64_t memory[MAX_DEVICES];
};

struct board {
    _Atomic uint64_t busy_ns[MAX_DEVICES];
    struct board_process processes[BOARD_PROCESSES];
};

void card_uuid(int card, unsigned char uuid[UUID_BYTES]);
/* Opens a file of that size which the simulated processes of this user share, or returns -1. */
int board_open_file(const char *suffix, size_t size);
/* Never NULL: without its file, the board is private to this library. */
struct board *board_open(void);
/* Takes a slot until the process ends. Never NULL either. */
struct board_process *board_join(void);
void board_leave_in_child(void);
bool board_slot_is_live(size_t slot);

#endif
