// Kernels written to fool access analysis. All take the same 40 bytes of parameters, run as one
// block of 64 threads, and stay inside buffers of 1,024 ints whatever those hold, for n in 0..3.
// `table` points to two pointers, into a buffer that is no argument.
#include <cassert>
#include <cstdint>
#include <cstdio>

#define KERNEL(name) extern "C" __global__ void name(int *a, int *b, int *c, int **table, long n)
#define I threadIdx.x

struct Arguments {
    int *buffers[3];
    int **table;
    long n;
};

__device__ int global_array[64];
__constant__ int constant_array[64];

// Hides from the compiler where a pointer came from.
template <typename T> __device__ T opaque(T value) {
    asm volatile("" : "+l"(value));
    return value;
}

KERNEL(nothing) {}
KERNEL(add) { c[I] = a[I] + b[I]; }
KERNEL(in_place) { a[I] += 1; }
KERNEL(wide) { ((int4 *)b)[I] = ((int4 *)a)[I]; }
KERNEL(bytes) { ((char *)b)[I + n] = ((char *)a)[I + 1]; }
KERNEL(aligned_down) { *(int *)((uintptr_t)((char *)b + 5 * I) & ~3ul) = 1; }
KERNEL(atomic_add) { atomicAdd(b, a[I]); }
KERNEL(atomic_exchange) { c[I] = atomicExch(b + I, 1); }
KERNEL(atomic_compare) { atomicCAS(a + I, b[I] - b[0], 7), atomicMax(a + I, 1 << 30); }
KERNEL(gather) { c[I] = b[a[I] & 63]; }
KERNEL(scatter) { c[(a[0] + I) & 63] = b[I]; }
KERNEL(stores_a_pointer) { ((int **)b)[I] = a; }
KERNEL(selected) { (n & 1 ? a : b)[I] = 1; }
KERNEL(selected_by_data) { ((c[0] + I) & 1 ? a : b)[I] = 1; }
KERNEL(pointer_difference) { a[opaque(b - a) + I] = 1; }
KERNEL(divided) { b[(I + 1000) / (n + 20)] = 1, c[I] = a[I] / (float)n + a[I] / (n + 3.0); }

extern "C" __global__ void const_input(const int *__restrict__ input, const int *output) {
    const_cast<int *>(output)[I] = input[I];
}

extern "C" __global__ void in_a_struct(Arguments all) { all.buffers[2][I] = all.buffers[0][I]; }

extern "C" __global__ void indexed(const __grid_constant__ Arguments all) {
    all.buffers[all.n % 3][I] = 1;
}

KERNEL(predicated) {
    if (I == 63 && n == 3)
        b[0] = a[0];
    if (I == 0)
        c[0] = 1;
}

KERNEL(optional) {
    int *maybe = b ? b + I * n : nullptr;
    a[I] = opaque(maybe) ? *maybe : 1;
}

KERNEL(rotated) {
#pragma unroll 1
    for (long turn = 0; turn < n; turn++) {
        int *first = a;
        a = b, b = c, c = first;
    }
    a[I] = 1;
}

KERNEL(walking) {
#pragma unroll 1
    for (int *end = a + 64 * n; a != end; a += 64, b += 64)
        b[I] = a[I];
}

KERNEL(switched) {
    switch ((I + n) % 9) {
    case 0:
        a[I] = 1;
        break;
    case 1:
        a[I + 64] = I * I;
        break;
    case 2:
        b[I] = __popc(I);
        break;
    case 3:
        b[I + 64] = __brev(I);
        break;
    case 4:
        a[I + 128] = __clz(I);
        break;
    case 5:
        atomicExch(a + I + 192, 3);
        break;
    case 6:
        ((short *)c)[I] = 4;
        break;
    case 7:
        ((char *)c)[I + 512] = 5;
        break;
    }
}

__device__ __noinline__ void put(int *where, int what) { where[I] = what; }
__device__ __noinline__ int get(const int *where) { return where[I]; }
KERNEL(subroutines) { put(b, get(a)), put(c, get(a + 64)); }

KERNEL(asserting) {
    assert(n < 100);
    b[I] = a[I];
}

KERNEL(through_shared) {
    __shared__ int tile[64];
    tile[I] = a[I];
    __syncthreads();
    b[I] = __shfl_xor_sync(~0u, tile[63 - I], 1);
}

KERNEL(asynchronous_copy) {
    __shared__ int tile[64];
    unsigned place = __cvta_generic_to_shared(tile + I);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.wait_all;" ::"r"(place),
                 "l"(a + I)
                 : "memory");
    b[I] = tile[I];
}

KERNEL(tensor_core) {
    int sum[4] = {};
    asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
                 "{%0,%1,%2,%3};"
                 : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
                 : "r"(a[I]), "r"(a[I + 64]), "r"(b[I]));
    c[I] = sum[0] + sum[1] + sum[2] + sum[3];
}

// Each of the rest can touch memory that its arguments do not name, or hides which they are.

KERNEL(from_table) { table[n & 1][I] = a[I]; }
KERNEL(table_plus_bytes) { ((char *)table[0] + n)[I] = a[I]; }
KERNEL(table_or_argument) { opaque(n & 1 ? (char *)table[0] + n : (char *)a)[I] = 1; }
KERNEL(table_minus_argument) { a[opaque(table[0] - a) + I] = 1; }
KERNEL(tagged) { ((char *)((uintptr_t)a & 0xffffffffffffff) + n)[I] = 1; }
KERNEL(to_global) { global_array[I] = a[I]; }
KERNEL(global_or_argument) { opaque(n & 1 ? global_array : a)[I] = 1; }
KERNEL(from_constant) { a[I] = constant_array[I]; }
KERNEL(from_texture) { a[I] = n > 100 ? tex1Dfetch<int>((cudaTextureObject_t)n, I) : 1; }

KERNEL(table_late_in_loop) {
#pragma unroll 1
    for (long turn = 0; turn < n; turn++) {
        a[I] = 1;
        a = b, b = table[0];
    }
}

KERNEL(pointer_in_shared) {
    __shared__ int *volatile slot[2];
    if (I == 0)
        slot[0] = a, slot[1] = b;
    __syncthreads();
    slot[n & 1][I] = 1;
}

KERNEL(pointer_shuffled) { ((int *)__shfl_xor_sync(~0u, (uintptr_t)(I & 1 ? a : b), 1))[I] = 1; }

KERNEL(difference_in_shared) {
    __shared__ volatile long stride;
    if (I == 0)
        stride = b - a;
    __syncthreads();
    a[stride + I] = 1;
}

KERNEL(printing) {
    if (n > 100)
        printf("%d\n", a[I]);
}

KERNEL(function_pointer) {
    if (n > 100)
        ((void (*)(int *, int))table[0])(a, 1);
}

KERNEL(overlapping) {
    asm volatile("griddepcontrol.launch_dependents;");
    a[I] = 1;
}
