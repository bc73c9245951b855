/* Keeps a driver function in an exported variable of the same name, as some loaders do. */
static int seven = 7;
int *cuLaunchKernel;

__attribute__((constructor)) static void load(void) { cuLaunchKernel = &seven; }
