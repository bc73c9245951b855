/* The stubs and the other exported symbols. Each processor's routes.inc defines the macros `stub`,
 * `forward` and `choose_and_jump`, the routes that a stub jumps to, and call_from. */
#include "loader/stubs.h"

.macro label name
    .globl \name
    .hidden \name
\name:
.endm

.macro function name
    .type \name, %function
    .p2align 4
    label \name
    .cfi_startproc
.endm

.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

/* Always as a hidden version, which dlsym and musl's loader skip. */
.macro export symbol, type=function
    .p2align 5
    .globl apex_export_\@
    .type apex_export_\@, %\type
    .symver apex_export_\@, \symbol
apex_export_\@:
.endm

    .text
#include PROCESSOR_ROUTES

choose_and_jump route_dlsym, dlsym_choose
choose_and_jump route_dlvsym, dlvsym_choose

    .p2align 5
function stubs
#include "stubs.inc"
    .set slot, EXPORT_COUNT
    .rept SPARE_ENTRIES
    stub slot
    .set slot, slot + 1
    .endr

export "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE@APEX_DRIVER"
    forward tensors_report

    .p2align 5
label libc_stubs
#include "libc.inc"
label stubs_end

export "__gmon_start__@APEX_DRIVER"
    forward loading_announce

export "apex_run_locked@APEX_DRIVER", gnu_indirect_function
    forward run_locked
end stubs

    .section .note.GNU-stack, "", %progbits
