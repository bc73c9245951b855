/* A driver that, unlike the simulator, can be unloaded. Each build has its code elsewhere. */
__asm__(".text\n.fill 256");
#if ANSWER == 2
__asm__(".text\n.fill 256");
#endif

int cuCtxSynchronize(void) { return ANSWER; }
