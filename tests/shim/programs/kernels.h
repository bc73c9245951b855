/* kernels.ptx as a string. */
__asm__(".pushsection .rodata\nkernels_ptx: .incbin \"kernels.ptx\"\n.byte 0\n.popsection");
extern const char kernels_ptx[] __attribute__((visibility("hidden")));
