/* Its constructor returns while another thread is inside dlopen. */
#include "case.h"

extern _Atomic bool is_inside_dlopen;
extern const char *library_to_open;

static void open_it(void *unused) { (void)unused, open_library(library_to_open, 0); }

__attribute__((constructor)) static void start_opening(void) {
    alarm(30);
    OK(pthread_detach(start_thread(open_it, NULL)));
    while (!is_inside_dlopen)
        usleep(100);
}
