/* For musl: uses the kinds of function that the shim stands in for under glibc. */
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int show_shim(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    return strstr(info->dlpi_name, "libapex") && puts("preloaded");
}

int main(void) {
    Dl_info info;
    dl_iterate_phdr(show_shim, NULL);
    printf("error %d\n", dlerror() != NULL);
    const char *names[] = {"dlsym", "sigaction", "pthread_cond_wait", "cuInit", "__gmon_start__"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        puts(dladdr(dlsym(RTLD_DEFAULT, names[i]), &info) ? info.dli_fname : "none");
    printf("%d %d\n", signal(SIGBUS, SIG_IGN) == SIG_DFL, dlclose(dlopen(NULL, RTLD_NOW)));
    fflush(stdout);
    int status = 0;
    if (fork())
        wait(&status);
    return status;
}
