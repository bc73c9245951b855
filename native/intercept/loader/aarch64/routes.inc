/* The procedure call standard for 64-bit Arm. stubs.S includes this.
 * x17 holds the entry. Indirect jumps go through x16, which other code's landing pads accept. This
 * code has none and claims none, as UCX cannot relocate a function that starts with one. */

.macro open_frame bytes
    stp x29, x30, [sp, -16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    mov x29, sp
    .cfi_def_cfa_register x29
    sub sp, sp, \bytes
.endm

.macro close_frame
    mov sp, x29
    ldp x29, x30, [sp], 16
    .cfi_def_cfa sp, 0
    .cfi_restore x29
    .cfi_restore x30
.endm

/* `move` is stp or ldp. */
.macro integer_arguments move
    \move x0, x1, [sp]
    \move x2, x3, [sp, 16]
    \move x4, x5, [sp, 32]
    \move x6, x7, [sp, 48]
.endm

/* x8 points to a returned structure. */
.macro every_argument move
    integer_arguments \move
    \move x8, x17, [sp, 64]
    \move q0, q1, [sp, 80]
    \move q2, q3, [sp, 112]
    \move q4, q5, [sp, 144]
    \move q6, q7, [sp, 176]
.endm

/* Calls `chooser(entry, registers)`, then jumps to what it returns with every argument intact. */
.macro choose_and_jump name, chooser
function \name
    open_frame 208
    every_argument stp
    mov x0, x17
    mov x1, sp
    bl \chooser
    mov x16, x0
    every_argument ldp
    close_frame
    br x16
end \name
.endm

/* Stub i puts the address of entries[i] in x17 and jumps to that entry's target. It starts with
 * PATCHABLE_BYTES that do nothing, in one of the few encodings that UCX can relocate. */
.macro stub index
    .p2align 5
    .rept PATCHABLE_BYTES / 4
    mov x17, x17
    .endr
    adrp x17, entries + ENTRY_BYTES * (\index)
    add x17, x17, :lo12:entries + ENTRY_BYTES * (\index)
    /* Acquire: the route sees the entry's other fields. */
    ldar x16, [x17, ENTRY_TARGET]
    b jump_to_target
.endm

.macro forward target
    b \target
.endm

function jump_to_target
    cbz x16, route_unresolved
    br x16
end jump_to_target

choose_and_jump route_unresolved, entry_resolve
choose_and_jump route_before, dispatch_before

function route_read
    adrp x16, failure_error
    ldr w16, [x16, :lo12:failure_error]
    cbnz w16, route_around
    ldr x16, [x17, ENTRY_REAL]
    br x16
end route_read

function route_query
    mov x3, x17
    b dispatch_query
end route_query

/* Calls dispatch(entry, arguments) with the register and stack arguments in one array. */
function route_around
    open_frame (8 * MAX_WORDS)
    integer_arguments stp
    ldr w9, [x17, ENTRY_WORDS]
    .set copied, 8
    .rept MAX_WORDS - 8
    cmp w9, copied
    b.ls 2f
    ldr x10, [x29, 8 * (copied - 6)]
    str x10, [sp, 8 * copied]
    .set copied, copied + 1
    .endr
2:  mov x0, x17
    mov x1, sp
    bl dispatch
    close_frame
    ret
end route_around

/* call_from(first, second, third, function, via): `function` returns to `via`, and that here. It
 * pops a frame, and may authenticate the return address in it, so it is given just such a frame. */
function call_from
    open_frame 0
    adr x30, 2f
    ldp w9, w10, [x4]
    ldr w11, =AUTIASP
    cmp w10, w11
    b.ne 1f
    paciasp
1:  ubfx x9, x9, FRAME_SIZE_SHIFT, FRAME_SIZE_BITS
    sub sp, sp, x9, lsl 4
    stp x29, x30, [sp]
    mov x30, x4
    mov x16, x3
    br x16
2:  close_frame
    ret
    .ltorg
end call_from
