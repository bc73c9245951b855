/* Five huge pages of code. Each begins with a function that returns the page's number. */
__asm__(".text\n"
        ".globl pages\n"
        ".p2align 21\n"
        "pages:\n"
        ".irp page, 0, 1, 2, 3, 4\n"
        "    mov $\\page, %eax\n"
        "    ret\n"
        "    .p2align 21\n"
        ".endr\n");
