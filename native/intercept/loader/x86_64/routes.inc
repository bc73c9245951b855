/* The System V calling convention for x86-64. stubs.S includes this. */

.macro open_frame bytes
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    sub $\bytes, %rsp
    mov %rdi, 0(%rsp)
    mov %rsi, 8(%rsp)
    mov %rdx, 16(%rsp)
    mov %rcx, 24(%rsp)
    mov %r8, 32(%rsp)
    mov %r9, 40(%rsp)
.endm

.macro close_frame
    leave
    .cfi_def_cfa %rsp, 8
.endm

/* Calls `chooser(entry, registers)`, then jumps to what it returns with every argument intact. */
.macro choose_and_jump name, chooser
function \name
    open_frame 192
    mov %rax, 48(%rsp)
    mov %r11, 56(%rsp)
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movaps %xmm\n, 64 + 16 * \n(%rsp)
    .endr
    mov %r11, %rdi
    mov %rsp, %rsi
    call \chooser
    mov %rax, %r10
    mov 0(%rsp), %rdi
    mov 8(%rsp), %rsi
    mov 16(%rsp), %rdx
    mov 24(%rsp), %rcx
    mov 32(%rsp), %r8
    mov 40(%rsp), %r9
    mov 48(%rsp), %rax
    mov 56(%rsp), %r11
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movaps 64 + 16 * \n(%rsp), %xmm\n
    .endr
    close_frame
    jmp *%r10
end \name
.endm

/* Stub i puts the address of entries[i] in r11 and jumps to that entry's target. It starts with
 * PATCHABLE_BYTES that do nothing, in two of the few encodings that UCX can relocate. */
.macro stub index
    .p2align 5
    mov %rdi, -8(%rsp)
    .byte 0x48, 0x81, 0xec, 0, 0, 0, 0 /* sub $0, %rsp */
    lea entries + ENTRY_BYTES * (\index)(%rip), %r11
    cmpq $0, ENTRY_TARGET(%r11)
    je route_unresolved
    jmp *ENTRY_TARGET(%r11)
.endm

.macro forward target
    jmp \target
.endm

choose_and_jump route_unresolved, entry_resolve
choose_and_jump route_before, dispatch_before

function route_read
    cmpl $0, failure_error(%rip)
    jne route_around
    jmp *ENTRY_REAL(%r11)
end route_read

function route_query
    mov %r11, %rcx
    jmp dispatch_query
end route_query

/* Calls dispatch(entry, arguments) with the register and stack arguments in one array. */
function route_around
    open_frame (8 * MAX_WORDS)
    .set copied, 6
    .rept MAX_WORDS - 6
    cmpl $copied, ENTRY_WORDS(%r11)
    jbe 2f
    mov 8 * (copied - 4)(%rbp), %rax
    mov %rax, 8 * copied(%rsp)
    .set copied, copied + 1
    .endr
2:  mov %r11, %rdi
    mov %rsp, %rsi
    call dispatch
    close_frame
    ret
end route_around

/* call_from(first, second, third, function, via): `function` returns to `via`, and that here. */
function call_from
    lea 1f(%rip), %rax
    push %rax
    .cfi_adjust_cfa_offset 8
    push %r8
    .cfi_adjust_cfa_offset 8
    jmp *%rcx
1:  .cfi_adjust_cfa_offset -16
    ret
end call_from
