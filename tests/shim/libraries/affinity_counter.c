/* Preloaded after the shim, it counts the threads that the shim confines to one CPU. */
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

atomic_long affinity_pins;

int sched_setaffinity(pid_t tid, size_t size, const cpu_set_t *cpus) {
    affinity_pins += tid && CPU_COUNT_S(size, cpus) == 1;
    return (int)syscall(SYS_sched_setaffinity, tid, size, cpus);
}
