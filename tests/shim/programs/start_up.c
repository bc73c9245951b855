/* Another thread holds the loader's lock until this program's own constructor has run. */
#include "case.h"

const char *library_to_open = "libcallback.so";
_Atomic bool is_inside_dlopen;
static _Atomic bool has_started;

void under_loader_lock(void) {
    for (is_inside_dlopen = true; !has_started;)
        usleep(100);
}

__attribute__((constructor)) static void start(void) { has_started = true; }

CASE(start_up_waits_for_no_dlopen, "UNSANITIZED=1") { CHECK(is_inside_dlopen); }
