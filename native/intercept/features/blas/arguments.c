#include "features/blas/arguments.h"

#include <string.h>

#include "base/map.h"
#include "state/streams.h"

/* From library_types.h and cublas_api.h. */
enum { R_32F = 0, R_64F = 1, R_16F = 2, C_32F = 4, C_64F = 5, R_32I = 10 };
enum {
    COMPUTE_16F = 64,
    COMPUTE_16F_PEDANTIC = 65,
    COMPUTE_32F = 68,
    COMPUTE_32F_PEDANTIC = 69,
    COMPUTE_64F = 70,
    COMPUTE_64F_PEDANTIC = 71,
    COMPUTE_32I = 72,
    COMPUTE_32I_PEDANTIC = 73,
    COMPUTE_32F_FAST_16F = 74,
    COMPUTE_32F_FAST_16BF = 75,
    COMPUTE_32F_FAST_TF32 = 77
};
enum { POINTER_MODE_HOST, POINTER_MODE_DEVICE };

/* Both return 0 for a type that APEX does not know. */
static size_t bytes_of_scale_type(word type) {
    static const uint8_t bytes[] = {[R_32F] = 4, [R_64F] = 8,  [R_16F] = 2,
                                    [C_32F] = 8, [C_64F] = 16, [R_32I] = 4};
    return type < COUNT_OF(bytes) ? bytes[type] : 0;
}

static size_t bytes_of_compute_type(uint32_t compute_type, uint32_t matrix_type) {
    switch (compute_type) {
    case COMPUTE_16F:
    case COMPUTE_16F_PEDANTIC:
        return bytes_of_scale_type(R_16F);
    case COMPUTE_32I:
    case COMPUTE_32I_PEDANTIC:
        return bytes_of_scale_type(R_32I);
    case COMPUTE_32F:
    case COMPUTE_32F_PEDANTIC:
    case COMPUTE_32F_FAST_16F:
    case COMPUTE_32F_FAST_16BF:
    case COMPUTE_32F_FAST_TF32:
        return bytes_of_scale_type(matrix_type == C_32F ? C_32F : R_32F);
    case COMPUTE_64F:
    case COMPUTE_64F_PEDANTIC:
        return bytes_of_scale_type(matrix_type == C_64F ? C_64F : R_64F);
    default:
        return 0;
    }
}

bool matmul_is_scalar(char letter) {
    return letter == 'x' || letter == '4' || letter == '8' || letter == '2' || letter == 'G';
}

/* Zero and one let the library skip operands, so they can change what is valid. */
static word scalar_class(const void *scalar, size_t bytes) {
    static const word ONES[] = {0x3c00, 0x3f800000, 0x3ff0000000000000, 1};
    word value[2] = {0};
    if (bytes == sizeof(float))
        memcpy(value, scalar, sizeof(float));
    else
        memcpy(value, scalar, bytes);
    for (size_t i = 0; i < COUNT_OF(ONES); i++)
        if (value[0] == ONES[i] && !value[1])
            return 2 + i;
    /* Without the signs, as minus zero is zero. */
    return (value[0] << (65 - 8 * smaller(bytes, sizeof(word))) | value[1] << 1) != 0;
}

struct reading {
    word key, pointer_mode, previous_pointer, scalars[2];
    size_t scalar_count, scalar_bytes;
    uint32_t matrix_type;
};

static bool read_object(struct matmul_shape *shape, struct reading *reading, char letter,
                        word address) {
    struct blas_object *object = blas_find(address);
    if (!object || (letter != 'D' && object->kind != letter))
        return false;
    shape->objects[shape->object_count++] = object;
    reading->key = hash_add(reading->key, object->contents);
    if (letter == KIND_HANDLE) {
        shape->stream = as_pointer(blas_setting(object, SETTING_STREAM, 0));
        reading->pointer_mode = blas_setting(object, SETTING_POINTER_MODE, POINTER_MODE_HOST);
    } else if (letter == KIND_MATMUL) {
        reading->pointer_mode = blas_setting(object, MATMUL_POINTER_MODE, POINTER_MODE_HOST);
        reading->scalar_bytes = bytes_of_scale_type(blas_setting(object, MATMUL_SCALE_TYPE, 0));
    }
    return true;
}

static void read_value(struct matmul_shape *shape, struct reading *reading, char letter,
                       word value) {
    switch (letter) {
    case 'p': {
        /* Working in place has rules of its own. */
        bool is_in_place = value == reading->previous_pointer;
        reading->previous_pointer = value;
        value = blas_pointer_class(value) << 1 | is_in_place;
        break;
    }
    case 'T':
        value = reading->matrix_type = (uint32_t)value;
        break;
    case 'C':
        value = (uint32_t)value;
        reading->scalar_bytes = bytes_of_compute_type((uint32_t)value, reading->matrix_type);
        break;
    case 'i':
        value = (uint32_t)value;
        break;
    case 'A':
        value = value ? hash_bytes(0, as_pointer(value), ALGORITHM_BYTES) : 0;
        break;
    case 'S':
        shape->stream = as_pointer(value);
        break;
    default:
        break;
    }
    reading->key = hash_add(reading->key, value);
}

struct matmul_shape matmul_shape(const struct entry *entry, const word *args, CUcontext context) {
    struct matmul_shape shape = {0};
    struct reading reading = {.key = hash_add((word)entry->real, (word)context << 7)};
    for (const char *letter = entry->function->signature; *letter; letter++, args++) {
        if (*letter == 'h' || *letter == 'M' || *letter == 'D') {
            if (!read_object(&shape, &reading, *letter, *args))
                return shape;
        } else if (matmul_is_scalar(*letter)) {
            reading.scalars[reading.scalar_count++] = *args;
            if (*letter != 'x')
                reading.scalar_bytes = *letter == 'G' ? MAX_SCALAR_BYTES : (size_t)(*letter - '0');
        } else {
            read_value(&shape, &reading, *letter, *args);
        }
    }
    bool is_on_host = reading.pointer_mode == POINTER_MODE_HOST;
    if (!reading.scalars[0] || !reading.scalars[1] ||
        (is_on_host ? !reading.scalar_bytes : reading.pointer_mode != POINTER_MODE_DEVICE))
        return shape;
    shape.scalar_bytes = is_on_host ? reading.scalar_bytes : 0;
    for (int i = 0; i < 2; i++)
        reading.key =
            hash_add(reading.key,
                     is_on_host ? scalar_class(as_pointer(reading.scalars[i]), shape.scalar_bytes)
                                : blas_pointer_class(reading.scalars[i]));
    shape.stream = stream_named(entry, shape.stream);
    shape.key = reading.key;
    return shape;
}

void matmul_copy(struct matmul_copy *copy, const struct entry *entry, const word *args,
                 size_t scalar_bytes) {
    const char *signature = entry->function->signature;
    size_t scalar_count = 0;
    for (size_t i = 0; signature[i]; i++) {
        copy->args[i] = args[i];
        if (scalar_bytes && matmul_is_scalar(signature[i]))
            copy->args[i] =
                (word)memcpy(copy->scalars[scalar_count++], as_pointer(args[i]), scalar_bytes);
        else if (signature[i] == 'A' && args[i])
            copy->args[i] = (word)memcpy(copy->algorithm, as_pointer(args[i]), ALGORITHM_BYTES);
    }
}
