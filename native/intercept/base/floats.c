/* feholdexcept is in libm, which the shim does not link to. Neither function may be inlined, or
 * arithmetic could move past it. */
#include "base/floats.h"

#if defined(__x86_64__)

COLD struct float_state floats_hold(void) {
    enum { EVERY_TRAP_MASKED = 0x1f80 };
    struct float_state state = {.control = __builtin_ia32_stmxcsr()};
    __builtin_ia32_ldmxcsr(EVERY_TRAP_MASKED);
    return state;
}

COLD void floats_restore(struct float_state state) {
    __builtin_ia32_ldmxcsr((unsigned)state.control);
}

#else

COLD struct float_state floats_hold(void) {
    struct float_state state;
    __asm__ volatile("mrs %0, fpcr\n mrs %1, fpsr\n msr fpcr, xzr"
                     : "=r"(state.control), "=r"(state.status));
    return state;
}

COLD void floats_restore(struct float_state state) {
    __asm__ volatile("msr fpcr, %0\n msr fpsr, %1" : : "r"(state.control), "r"(state.status));
}

#endif
