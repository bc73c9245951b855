"""CuPy and JAX."""

import numpy as np
from case import REPEATS, run_named_function, show_bytes

AXPY = """
extern "C" __global__ void axpy(float *total, const float *source, float scale) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    total[index] = total[index] * scale + source[index];
}
"""


def matrices():
    return np.random.default_rng(0).standard_normal((2, 64, 64), dtype=np.float32) / 8


def cupy_arrays():
    import cupy

    axpy = cupy.RawKernel(AXPY, "axpy")
    value, weight = map(cupy.asarray, matrices())
    side, results = cupy.cuda.Stream(non_blocking=True), []
    for repeat in range(2 * REPEATS):
        value = cupy.tanh(value @ weight + weight)
        axpy((16,), (256,), (value, weight, np.float32(0.5 + repeat / 16)))
        side.wait_event(cupy.cuda.get_current_stream().record())
        with side:
            results += [value, cupy.tanh(value + value)]
        cupy.cuda.get_current_stream().wait_event(side.record())
    cupy.get_default_memory_pool().free_all_blocks()
    for index, result in enumerate(results):
        show_bytes(f"cupy {index}", result.get().tobytes())


def jax_arrays():
    import jax

    def loss(weight, inputs):
        return ((jax.numpy.tanh(inputs @ weight) @ weight - inputs) ** 2).mean()

    gpu = jax.devices("gpu")[0]
    for name, slope in (("eager", jax.grad(loss)), ("jitted", jax.jit(jax.grad(loss)))):
        inputs, weight = (jax.device_put(each, gpu) for each in matrices())
        for _ in range(REPEATS):
            weight = weight - 0.5 * slope(weight, inputs)
        show_bytes(name, np.asarray(weight).tobytes())


if __name__ == "__main__":
    run_named_function()
