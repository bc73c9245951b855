#include "state/identity.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/map.h"
#include "base/time.h"
#include "loader/binding.h"
#include "state/driver.h"

static const char *const size_variables[] = {"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
                                             "SLURM_NTASKS", NULL};

static const char *first_set(const char *const *names, const char *otherwise) {
    for (; *names; names++) {
        const char *value = secure_getenv(*names);
        if (value && *value)
            return value;
    }
    return otherwise;
}

static void describe_devices(struct apex_identity *identity) {
    int count = 0;
    if (!driver.cuDeviceGetCount || !driver.cuDeviceGetUuid_v2 ||
        driver.cuDeviceGetCount(&count) != CUDA_SUCCESS)
        return;
    identity->device_count = (uint32_t)smaller((unsigned)count, APEX_MAX_DEVICES);
    for (unsigned i = 0; i < identity->device_count; i++)
        driver.cuDeviceGetUuid_v2((CUuuid *)identity->device_uuids[i], (CUdevice)i);
}

void identity_describe(struct apex_identity *identity) {
    struct stat pid_namespace = {0};
    stat("/proc/self/ns/pid", &pid_namespace);
    *identity = (struct apex_identity){
        .magic = APEX_MAGIC,
        .version = APEX_LAYOUT_VERSION,
        .pid_namespace = pid_namespace.st_ino,
        .start_ticks = ticks_now(),
        .start_unix_ns = clock_nanoseconds(CLOCK_REALTIME),
        .ticks_per_second = ticks_per_second,
        .pid = getpid(),
        .rank = (int32_t)strtol(first_set(apex_rank_variables(), "-1"), NULL, 10),
        .world_size = (int32_t)strtol(first_set(size_variables, "1"), NULL, 10),
        .driver_version = driver.version,
        .simulated = binding_driver_symbol("apexSimulator") != NULL,
    };
    if (getrandom(&identity->id, sizeof identity->id, GRND_NONBLOCK) != sizeof identity->id)
        identity->id = hash_bytes(0, identity, sizeof *identity);
    (void)snprintf(identity->program, sizeof identity->program, "%s",
                   program_invocation_short_name);
    (void)snprintf(identity->job, sizeof identity->job, "%s", first_set(apex_job_variables(), ""));
    gethostname(identity->host, sizeof identity->host);
    describe_devices(identity);
}
