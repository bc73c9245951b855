#include "queue/launches.h"

#include <string.h>

#include "base/map.h"

/* The same on every GPU that CUDA 12 supports. */
enum { MAX_GRID_X = INT32_MAX, MAX_GRID_YZ = 65535 };
enum { MAX_ATTRIBUTES = 16, MAX_STORED_BYTES = MAX_OPERATION_BYTES - 1024 };

/* The `extra` list in the one form that is queued. */
struct packed {
    void *list[5];
    size_t size;
    char bytes[];
};

int launch_attribute_bytes(const CUlaunchAttribute *attribute) {
    switch (attribute->id) {
    case CU_LAUNCH_ATTRIBUTE_IGNORE:
        return 0;
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
        return attribute->value.cooperative ? -1 : 0;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION:
        return sizeof attribute->value.clusterDim;
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP:
        return sizeof attribute->value.memSyncDomainMap;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
    case CU_LAUNCH_ATTRIBUTE_PRIORITY:
    case CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
        return sizeof(int);
    default:
        return -1;
    }
}

static word add_attributes(word key, const CUlaunchConfig *config, bool *has_clusters) {
    if (!config->attrs || config->numAttrs > MAX_ATTRIBUTES)
        return 0;
    for (unsigned i = 0; i < config->numAttrs; i++) {
        const CUlaunchAttribute *attribute = &config->attrs[i];
        int bytes = launch_attribute_bytes(attribute);
        if (bytes < 0)
            return 0;
        *has_clusters |= bytes == sizeof attribute->value.clusterDim;
        key = hash_bytes(hash_add(key, attribute->id), &attribute->value, (size_t)bytes);
    }
    return key;
}

const void *launch_packed_buffer(void *const *extra, size_t *size) {
    const void *buffer = NULL;
    const size_t *size_at = NULL;
    for (int pair = 0; pair < 2; pair++, extra += 2) {
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size_at = extra[1];
        else
            return NULL;
    }
    if (*extra != CU_LAUNCH_PARAM_END || !size_at)
        return NULL;
    *size = *size_at;
    return buffer;
}

static bool has_every_parameter(void *const *values, uint32_t count) {
    bool is_whole = values || !count;
    for (uint32_t i = 0; is_whole && i < count; i++)
        is_whole = values[i] != NULL;
    return is_whole;
}

struct shape launch_shape(const struct launch *launch, const struct kernel *kernel,
                          CUcontext context) {
    const CUlaunchConfig *config = &launch->config;
    if (unlikely(config->gridDimX - 1 >= MAX_GRID_X || config->gridDimY - 1 >= MAX_GRID_YZ ||
                 config->gridDimZ - 1 >= MAX_GRID_YZ))
        return (struct shape){0};
    word where = hash_add(kernel->family->state ^ (word)launch->function, (word)context << 7);
    word block = hash_add((word)config->blockDimX << 32 | config->blockDimY, 0);
    word key = hash_add(where + block, (word)config->blockDimZ << 32 | config->sharedMemBytes);
    size_t stored = kernel->parameters->stored_bytes;
    if (launch->extra) {
        if (launch->parameters || !launch_packed_buffer(launch->extra, &stored) ||
            stored > MAX_STORED_BYTES)
            return (struct shape){0};
        key = hash_add(key, stored);
        stored += sizeof(struct packed);
    } else if (unlikely(!has_every_parameter(launch->parameters, kernel->parameters->count))) {
        return (struct shape){0};
    }
    bool has_clusters = kernel->parameters->has_cluster_size || kernel->family->has_cluster_size;
    if (config->numAttrs) {
        key = add_attributes(key, config, &has_clusters);
        stored += config->numAttrs * sizeof *config->attrs;
    }
    if (unlikely(!key || stored > MAX_STORED_BYTES))
        return (struct shape){0};
    /* A grid must be a whole number of clusters. */
    if (has_clusters)
        key =
            hash_add(key, (word)config->gridDimX << 32 | config->gridDimY << 16 | config->gridDimZ);
    return (struct shape){key, stored};
}

static void **copy_packed(struct packed *packed, void *const *extra) {
    size_t size = 0;
    const void *buffer = launch_packed_buffer(extra, &size);
    *packed = (struct packed){{CU_LAUNCH_PARAM_BUFFER_POINTER, packed->bytes,
                               CU_LAUNCH_PARAM_BUFFER_SIZE, &packed->size, CU_LAUNCH_PARAM_END},
                              size};
    if (buffer)
        memcpy(packed->bytes, buffer, size);
    return packed->list;
}

static void **copy_parameters(char *storage, const struct launch *launch,
                              const struct parameters *parameters) {
    void **pointers = (void **)storage;
    char *value = (char *)(pointers + parameters->count);
    for (uint32_t i = 0; i < parameters->count; i++) {
        uint32_t size = parameters->sizes[i];
        /* Constant sizes become single moves. Padding is zeroed so that batches can compare. */
        if (size == sizeof(uint64_t)) {
            memcpy(value, launch->parameters[i], sizeof(uint64_t));
        } else if (size == sizeof(uint32_t)) {
            memset(value, 0, sizeof(word));
            memcpy(value, launch->parameters[i], sizeof(uint32_t));
        } else if (size) {
            memset(value + round_up(size, sizeof(word)) - sizeof(word), 0, sizeof(word));
            memcpy(value, launch->parameters[i], size);
        }
        pointers[i] = value;
        value += round_up(size, sizeof(word));
    }
    return parameters->count ? pointers : NULL;
}

void launch_copy(struct launch_copy *copy, char *storage, const word *plain_args,
                 const struct launch *launch, const struct parameters *parameters) {
    /* In both functions `extra` follows the parameters. */
    word *values = &copy->args[plain_args ? PLAIN_PARAMETERS : EXTENDED_PARAMETERS];
    if (plain_args) {
        for (int i = 0; i < PLAIN_PARAMETERS; i++)
            copy->args[i] = plain_args[i];
    } else {
        size_t bytes = launch->config.numAttrs * sizeof *launch->config.attrs;
        copy->args[0] = (word)&copy->config;
        copy->args[1] = (word)launch->function;
        copy->config = launch->config;
        copy->config.attrs = bytes ? memcpy(storage, launch->config.attrs, bytes) : NULL;
        storage += bytes;
    }
    values[0] = launch->extra ? 0 : (word)copy_parameters(storage, launch, parameters);
    values[1] = launch->extra ? (word)copy_packed((struct packed *)storage, launch->extra) : 0;
}
