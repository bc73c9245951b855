/* The procedure call standard for 64-bit Arm. stubs.S includes this.
 * x17 holds the entry. Indirect jumps go through x16, which a `bti c` landing pad accepts. */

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
    bti c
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

/* Stub i puts the address of entries[i] in x17 and jumps to that entry's target. */
.macro stub index
    .p2align 5
    bti c
    adrp x17, entries + ENTRY_BYTES * (\index)
    add x17, x17, :lo12:entries + ENTRY_BYTES * (\index)
    /* Acquire: the route sees the entry's other fields. */
    ldar x16, [x17, ENTRY_TARGET]
    cbz x16, .Lunresolved
    br x16
.endm

.macro forward target
    bti c
    b \target
.endm

    .p2align 4
.Lunresolved:
choose_and_jump route_unresolved, entry_resolve
choose_and_jump route_before, dispatch_before

function route_read
    bti c
    adrp x16, failure_error
    ldr w16, [x16, :lo12:failure_error]
    cbnz w16, route_around
    ldr x16, [x17, ENTRY_REAL]
    br x16
end route_read

function route_launch
    bti c
    adrp x16, :gottprel:self
    ldr x16, [x16, :gottprel_lo12:self]
    mrs x9, tpidr_el0
    ldr x16, [x9, x16]
    cmp x16, x17
    b.ne route_around
    b launch_lightly
end route_launch

function route_query
    bti c
    mov x3, x17
    b dispatch_query
end route_query

/* Calls dispatch(entry, arguments) with the register and stack arguments in one array. */
function route_around
    bti c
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

/* Leaves by a jump, with the return address as a third argument: the real dlsym finds its
 * caller from that address. */
exported_function dlsym
    bti c
    open_frame 16
    stp x0, x1, [sp]
    mov x0, x1
    bl dlsym_choose
    mov x16, x0
    ldp x0, x1, [sp]
    close_frame
    mov x2, x30
    br x16
end dlsym

/* call_from(handle, name, function, via): `function` returns to `via`, which returns here. It
 * pops a frame, and may authenticate the return address in it, so it is given just such a frame. */
function call_from
    bti c
    open_frame 0
    adr x30, 2f
    ldp w9, w10, [x3]
    ldr w11, =AUTIASP
    cmp w10, w11
    b.ne 1f
    paciasp
1:  ubfx x9, x9, FRAME_SIZE_SHIFT, FRAME_SIZE_BITS
    sub sp, sp, x9, lsl 4
    stp x29, x30, [sp]
    mov x30, x3
    mov x16, x2
    br x16
2:  close_frame
    ret
    .ltorg
end call_from

/* Says that this code has landing pads. It must not claim the guarded control stack, which
 * call_from would violate. */
    .set NT_GNU_PROPERTY_TYPE_0, 5
    .set GNU_PROPERTY_AARCH64_FEATURE_1_AND, 0xc0000000
    .set FEATURE_BTI, 1
    .pushsection .note.gnu.property, "a"
    .p2align 3
    .long 4, 16, NT_GNU_PROPERTY_TYPE_0
    .asciz "GNU"
    .long GNU_PROPERTY_AARCH64_FEATURE_1_AND, 4, FEATURE_BTI, 0
    .popsection
