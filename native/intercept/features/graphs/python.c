#include "features/graphs/python.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "features/graphs/graphs.h"
#include "loader/object.h"

enum { PY_FILE_INPUT = 257, OLDEST_PYTHON = 10, MAX_BOOT_BYTES = 32 << 10 };

// clang-format off
#define EACH_PYTHON_FUNCTION(X)                                                                    \
    X(int, Py_IsInitialized, (void))                                                               \
    X(const char *, Py_GetVersion, (void))                                                         \
    X(int, Py_AddPendingCall, (int (*)(void *), void *))                                           \
    X(void, Py_DecRef, (void *))                                                                   \
    X(void *, PyDict_New, (void))                                                                  \
    X(int, PyDict_SetItemString, (void *, const char *, void *))                                   \
    X(void *, PyUnicode_DecodeFSDefault, (const char *))                                           \
    X(void *, Py_CompileStringExFlags, (const char *, const char *, int, void *, int))             \
    X(void *, PyEval_GetBuiltins, (void))                                                          \
    X(void *, PyEval_EvalCode, (void *, void *, void *))
// clang-format on

static struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FIELD(result, name, parameters) result(*name) parameters;
    EACH_PYTHON_FUNCTION(FIELD)
#undef FIELD
} python;

static char folder[PATH_MAX];

/* The shim is apex_gpu/native/libapex.so, perhaps through a link. */
void python_find_agent(void) {
    char package[PATH_MAX];
    if (!realpath(object_shim_map()->l_name, package))
        return;
    for (int level = 0; level < 2 && strrchr(package, '/'); level++)
        *strrchr(package, '/') = 0;
    if (snprintf(folder, sizeof folder, "%s/agent", package) >= (int)sizeof folder)
        *folder = 0;
}

static bool set_path(void *globals, const char *name, const char *path) {
    void *value = python.PyUnicode_DecodeFSDefault(path);
    bool is_set = value && python.PyDict_SetItemString(globals, name, value) == 0;
    python.Py_DecRef(value);
    return is_set;
}

/* False, with Python's exception set, if it raised one. After a KeyboardInterrupt, the PyRun
 * functions would make the process die of SIGINT at exit, even if the program caught it. */
static bool run_source(const char *source, const char *path) {
    void *code = python.Py_CompileStringExFlags(source, path, PY_FILE_INPUT, NULL, -1);
    void *globals = code ? python.PyDict_New() : NULL, *result = NULL;
    if (globals && set_path(globals, "AGENT", folder) &&
        set_path(globals, "SHIM", object_shim_map()->l_name) &&
        python.PyDict_SetItemString(globals, "__builtins__", python.PyEval_GetBuiltins()) == 0)
        result = python.PyEval_EvalCode(code, globals, globals);
    python.Py_DecRef(result);
    python.Py_DecRef(globals);
    python.Py_DecRef(code);
    return result;
}

/* On the main thread, with the GIL. */
static int boot(void *unused) {
    static char source[MAX_BOOT_BYTES];
    (void)unused;
    if (!graphs_is_on())
        return 0;
    char path[sizeof folder + sizeof "/boot.py"];
    (void)snprintf(path, sizeof path, "%s/boot.py", folder);
    if (*folder && !*source)
        system_text(path, source, sizeof source);
    if (*source)
        return run_source(source, path) ? 0 : -1;
    step_aside(APEX_GRAPHS, APEX_NO_AGENT, path);
    return 0;
}

static bool is_pytorch(const struct object *object, void *unused) {
    (void)unused;
    return object_is_named(object, "libtorch");
}

static bool load_python(const struct object *object, void *unused) {
    (void)unused;
#define LOAD(result, name, parameters)                                                             \
    python.name = object_function(object, #name);                                                  \
    if (!python.name)                                                                              \
        return false;
    EACH_PYTHON_FUNCTION(LOAD)
#undef LOAD
    return true;
}

static bool is_new_enough(const char *version) {
    return strncmp(version, "3.", 2) == 0 && strtoul(version + 2, NULL, 10) >= OLDEST_PYTHON;
}

bool python_wake_agent(void) {
    static bool is_found;
    int saved_errno = errno;
    is_found = is_found || (objects_visit(is_pytorch, NULL) && objects_visit(load_python, NULL) &&
                            is_new_enough(python.Py_GetVersion()));
    bool is_pending =
        is_found && python.Py_IsInitialized() && python.Py_AddPendingCall(boot, NULL) == 0;
    errno = saved_errno;
    return is_pending;
}
