/* Calls back into the program from a constructor and a destructor, under the loader's lock. */
void under_loader_lock(void);

__attribute__((constructor, destructor)) static void call_back(void) { under_loader_lock(); }
