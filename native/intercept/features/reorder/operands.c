#include "features/reorder/operands.h"

#include <string.h>

#include "base/lock.h"
#include "calls/handlers.h"
#include "features/blas/arguments.h"
#include "hazards.h"

enum { UPDATES = APEX_READS | APEX_WRITES };
/* From cublasLt.h. Version 12's counters signal to kernels that run beside a call. */
enum { EPILOGUE = 7, BIAS = 8, IN_COUNTERS = 29, OUT_COUNTERS = 30, LAYOUT_BATCH_MODE = 8 };
/* The bits of DEFAULT, RELU, BIAS, GELU and AUX. Other epilogues may put a gradient in the bias. */
enum { FORWARD_EPILOGUES = 1 | 2 | 4 | 32 | 128 };
static const struct {
    uint8_t attribute, use;
} POINTER_ATTRIBUTES[] = {
    {11, UPDATES},    /* EPILOGUE_AUX */
    {17, APEX_READS}, /* A_SCALE */
    {18, APEX_READS}, /* B_SCALE */
    {19, APEX_READS}, /* C_SCALE */
    {20, APEX_READS}, /* D_SCALE */
    {21, UPDATES},    /* AMAX_D */
    {23, APEX_READS}, /* EPILOGUE_AUX_SCALE */
    {24, UPDATES},    /* EPILOGUE_AUX_AMAX */
    {36, UPDATES},    /* D_OUT_SCALE */
};

static void keep_address(word owner, uint8_t setting, word address) {
    lock();
    struct blas_object *object = blas_find(owner);
    if (object)
        blas_store_address(object, setting, address);
    unlock();
}

int operands_set_workspace(struct entry *entry, word *args) {
    word handle = args[0], workspace = args[1];
    int status = call_inner(APEX_REORDER, entry, args);
    if (status == 0)
        keep_address(handle, SETTING_WORKSPACE, workspace);
    return status;
}

int operands_set_attribute(struct entry *entry, word *args) {
    enum { ARG_DESCRIPTOR, ARG_ATTRIBUTE, ARG_BUFFER, ARG_SIZE };
    int status = call_inner(APEX_REORDER, entry, args);
    word address = 0;
    if (status == 0 && args[ARG_BUFFER]) {
        memcpy(&address, as_pointer(args[ARG_BUFFER]), smaller(args[ARG_SIZE], sizeof address));
        keep_address(args[ARG_DESCRIPTOR], (uint8_t)args[ARG_ATTRIBUTE], address);
    }
    return status;
}

static void add(struct operands *operands, word address, unsigned use) {
    if (address)
        operands->list[operands->count++] = (struct operand){address, use};
}

static bool hides_memory(const struct blas_object *object) {
    if (object->kind == KIND_LAYOUT)
        return blas_setting(object, LAYOUT_BATCH_MODE, 0);
    return object->kind == KIND_MATMUL &&
           (blas_setting(object, IN_COUNTERS, 0) || blas_setting(object, OUT_COUNTERS, 0));
}

static void add_attributes(struct operands *operands, const struct blas_object *operation) {
    bool is_forward = !(blas_setting(operation, EPILOGUE, 0) & ~(word)FORWARD_EPILOGUES);
    add(operands, blas_address(operation, BIAS), is_forward ? APEX_READS : UPDATES);
    for (size_t i = 0; i < COUNT_OF(POINTER_ATTRIBUTES); i++)
        add(operands, blas_address(operation, POINTER_ATTRIBUTES[i].attribute),
            POINTER_ATTRIBUTES[i].use);
}

static void add_handles_workspace(struct operands *operands, const struct blas_object *handle) {
    word workspace = blas_address(handle, SETTING_WORKSPACE);
    add(operands, workspace, UPDATES);
    operands->default_workspace = workspace ? 0 : handle->identity;
}

/* cuBLAS's pointers are A, B and C. cuBLASLt's are A, B, C, D and the workspace. */
struct operands operands_of(const struct entry *entry, const word *args) {
    struct matmul_shape shape = matmul_shape(entry, args, NULL);
    struct operands operands = {0};
    bool is_known = shape.key;
    for (size_t i = 0; i < shape.object_count; i++)
        is_known &= !hides_memory(shape.objects[i]);
    if (!is_known)
        return operands;
    const char *signature = entry->function->signature;
    bool is_lt = signature[1] == KIND_MATMUL;
    size_t input_count = is_lt ? 3 : 2, pointers_seen = 0;
    for (size_t i = 0; signature[i]; i++) {
        if (signature[i] == 'p')
            add(&operands, args[i], pointers_seen++ < input_count ? APEX_READS : UPDATES);
        else if (matmul_is_scalar(signature[i]) && !shape.scalar_bytes)
            add(&operands, args[i], APEX_READS);
    }
    if (is_lt)
        add_attributes(&operands, shape.objects[1]);
    else
        add_handles_workspace(&operands, shape.objects[0]);
    return operands;
}
