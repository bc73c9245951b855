/* The stubs and the other exported symbols. Each processor's routes.inc defines the macros `stub`
 * and `forward`, the routes that a stub jumps to, dlsym and call_from. */
#include "loader/stubs.h"

.macro exported_function name
    .globl \name
    .type \name, %function
    .p2align 4
\name:
    .cfi_startproc
.endm

.macro function name
    .hidden \name
    exported_function \name
.endm

.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

.macro export label, symbol
    .p2align 5
    .globl apex_export_\label
    .type apex_export_\label, %function
    .symver apex_export_\label, \symbol
apex_export_\label:
.endm

.macro export_stub index, symbol
    export \index, \symbol
    stub \index
.endm

    .text
#include PROCESSOR_ROUTES

    .p2align 5
function stubs
#include "stubs.inc"
    .set slot, EXPORT_COUNT
    .rept SPARE_ENTRIES
    stub slot
    .set slot, slot + 1
    .endr
end stubs

.macro export_condition_wait version
    export condition_wait, "pthread_cond_wait@\version"
.endm

export_condition_wait GLIBC_CONDITION_VERSION
    forward placement_condition_wait

export tensors_report, "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE@APEX_DRIVER"
    forward tensors_report

    .section .note.GNU-stack, "", %progbits
