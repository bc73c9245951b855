/* Modules and their CUfunctions belong to a context. Libraries and their CUkernels belong to
 * none, and get a module in each context that uses them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

struct attributes {
    int values[CU_FUNC_ATTRIBUTE_MAX];
    bool is_set[CU_FUNC_ATTRIBUTE_MAX];
};

struct CUmod_st {
    CUcontext context;
    CUlibrary library;
    struct ptx_program *program;
};

struct CUfunc_st {
    CUmodule module;
    CUkernel kernel;
    const struct ptx_kernel *code;
    struct attributes attributes;
};

struct CUlib_st {
    struct ptx_program *program;
};

struct CUkern_st {
    CUlibrary library;
    const struct ptx_kernel *code;
    struct attributes attributes[MAX_DEVICES];
};

static struct pool modules = POOL(struct CUmod_st, 4096);
static struct pool functions = POOL(struct CUfunc_st, 32768);
static struct pool libraries = POOL(struct CUlib_st, 4096);
static struct pool kernels = POOL(struct CUkern_st, 4096);

struct jit_options {
    unsigned count;
    CUjit_option *names;
    void **values;
};

static void **option(struct jit_options options, CUjit_option name) {
    for (unsigned i = 0; options.names && options.values && i < options.count; i++)
        if (options.names[i] == name)
            return &options.values[i];
    return NULL;
}

/* NULL for a cubin, and for a fatbin whose PTX is missing or packed. */
static const char *ptx_in(const char *image) {
    enum { SIZE_OFFSET = 8, HEADER_BYTES = 16 };
    if (strncmp(image, "\261CbF", 4) == 0)
        image = ((const char *const *)image)[1];
    if (strncmp(image, "P\355U\272", 4) != 0)
        return strncmp(image, "\177ELF", 4) == 0 ? NULL : image;
    uint64_t size;
    memcpy(&size, image + SIZE_OFFSET, sizeof size);
    return memmem(image + HEADER_BYTES, size, "\n.version ", strlen("\n.version "));
}

static CUresult compile(const char *image, struct jit_options options,
                        struct ptx_program **program) {
    char message[PTX_MESSAGE_BYTES] = "only PTX text can be loaded, not a cubin or fatbin";
    REQUIRE_VALUE(image);
    image = ptx_in(image);
    bool is_binary = !image;
    *program = is_binary ? NULL : ptx_parse(image, message);
    if (*program)
        return CUDA_SUCCESS;
    void **log = option(options, CU_JIT_ERROR_LOG_BUFFER);
    void **log_size = option(options, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
    if (log && *log && log_size)
        (void)snprintf(*log, (unsigned)(uintptr_t)*log_size, "%s", message);
    else
        (void)fprintf(stderr, "simulated driver: %s\n", message);
    return is_binary ? CUDA_ERROR_NO_BINARY_FOR_GPU : CUDA_ERROR_INVALID_PTX;
}

static CUresult add_module(CUcontext context, CUlibrary library, struct ptx_program *program,
                           CUmodule *module) {
    *module = pool_take(&modules);
    REQUIRE(*module, CUDA_ERROR_OUT_OF_MEMORY);
    **module = (struct CUmod_st){context, library, program};
    ptx_retain(program);
    return CUDA_SUCCESS;
}

static void remove_module(CUmodule module) {
    FOR_EACH(struct CUfunc_st, function, &functions) {
        if (function->module == module)
            pool_release(&functions, function);
    }
    ptx_release(module->program);
    pool_release(&modules, module);
}

void modules_destroy(CUcontext context) {
    FOR_EACH(struct CUmod_st, module, &modules) {
        if (module->context == context)
            remove_module(module);
    }
}

static CUresult load_module(CUmodule *module, const void *image, struct jit_options options) {
    CUcontext context;
    struct ptx_program *program;
    TRY(context_current(&context));
    REQUIRE_VALUE(module);
    TRY(compile(image, options, &program));
    CUresult result = add_module(context, NULL, program, module);
    ptx_release(program);
    return result;
}

API(cuModuleLoadData, 2000, (CUmodule * module, const void *image),
    load_module(module, image, (struct jit_options){}))
API(cuModuleLoadDataEx, 2010,
    (CUmodule * module, const void *image, unsigned count, CUjit_option *names, void **values),
    load_module(module, image, (struct jit_options){count, names, values}))

CUresult cuModuleLoad(CUmodule *module, const char *path) {
    ENTER(cuModuleLoad, 2000);
    REQUIRE_VALUE(path);
    FILE *file = fopen(path, "re");
    REQUIRE(file, CUDA_ERROR_FILE_NOT_FOUND);
    char *text = NULL;
    size_t size = 0;
    CUresult result = getdelim(&text, &size, '\0', file) < 0
                          ? CUDA_ERROR_INVALID_IMAGE
                          : load_module(module, text, (struct jit_options){});
    free(text);
    (void)fclose(file);
    return result;
}

CUresult cuModuleUnload(CUmodule module) {
    ENTER(cuModuleUnload, 2000);
    REQUIRE_HANDLE(pool_find(&modules, module));
    REQUIRE(!module->library, CUDA_ERROR_NOT_PERMITTED);
    TRY(module->context->error);
    remove_module(module);
    return CUDA_SUCCESS;
}

static CUresult kernel_for(CUlibrary library, const struct ptx_kernel *code, CUkernel *result) {
    FOR_EACH(struct CUkern_st, kernel, &kernels) {
        if (kernel->code == code) {
            *result = kernel;
            return CUDA_SUCCESS;
        }
    }
    *result = pool_take(&kernels);
    REQUIRE(*result, CUDA_ERROR_OUT_OF_MEMORY);
    (*result)->library = library;
    (*result)->code = code;
    return CUDA_SUCCESS;
}

static CUresult function_for(CUmodule module, const struct ptx_kernel *code, CUfunction *result) {
    FOR_EACH(struct CUfunc_st, function, &functions) {
        if (function->module == module && function->code == code) {
            *result = function;
            return CUDA_SUCCESS;
        }
    }
    CUkernel kernel = NULL;
    if (module->library)
        TRY(kernel_for(module->library, code, &kernel));
    *result = pool_take(&functions);
    REQUIRE(*result, CUDA_ERROR_OUT_OF_MEMORY);
    **result = (struct CUfunc_st){.module = module, .kernel = kernel, .code = code};
    return CUDA_SUCCESS;
}

static CUresult module_for(CUlibrary library, CUcontext context, CUmodule *result) {
    FOR_EACH(struct CUmod_st, module, &modules) {
        if (module->library == library && module->context == context) {
            *result = module;
            return CUDA_SUCCESS;
        }
    }
    return add_module(context, library, library->program, result);
}

static CUresult function_in_context(CUkernel kernel, CUcontext context, CUfunction *function) {
    CUmodule module;
    TRY(module_for(kernel->library, context, &module));
    return function_for(module, kernel->code, function);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER(cuModuleGetFunction, 2000);
    REQUIRE_VALUE(function && name);
    REQUIRE_HANDLE(pool_find(&modules, module));
    const struct ptx_kernel *code = ptx_find_kernel(module->program, name);
    return code ? function_for(module, code, function) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *names,
                           void **values, unsigned count,
                           CUlibraryOption *library_names __attribute__((unused)),
                           void **library_values __attribute__((unused)),
                           unsigned library_count __attribute__((unused))) {
    ENTER(cuLibraryLoadData, 12000);
    struct ptx_program *program;
    REQUIRE_VALUE(library);
    TRY(compile(image, (struct jit_options){count, names, values}, &program));
    *library = pool_take(&libraries);
    if (!*library) {
        ptx_release(program);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    (*library)->program = program;
    return CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary library) {
    ENTER(cuLibraryUnload, 12000);
    REQUIRE_VALUE(pool_find(&libraries, library));
    FOR_EACH(struct CUmod_st, module, &modules) {
        if (module->library == library)
            remove_module(module);
    }
    FOR_EACH(struct CUkern_st, kernel, &kernels) {
        if (kernel->library == library)
            pool_release(&kernels, kernel);
    }
    ptx_release(library->program);
    pool_release(&libraries, library);
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
    ENTER(cuLibraryGetKernel, 12000);
    REQUIRE_VALUE(kernel && name);
    REQUIRE_HANDLE(pool_find(&libraries, library));
    const struct ptx_kernel *code = ptx_find_kernel(library->program, name);
    return code ? kernel_for(library, code, kernel) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLibraryGetModule(CUmodule *module, CUlibrary library) {
    ENTER(cuLibraryGetModule, 12000);
    CUcontext context;
    REQUIRE_VALUE(module);
    REQUIRE_HANDLE(pool_find(&libraries, library));
    TRY(context_current(&context));
    return module_for(library, context, module);
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    ENTER(cuKernelGetFunction, 12000);
    CUcontext context;
    REQUIRE_VALUE(function);
    REQUIRE_HANDLE(pool_find(&kernels, kernel));
    TRY(context_current(&context));
    return function_in_context(kernel, context, function);
}

CUresult cuFuncGetModule(CUmodule *module, CUfunction function) {
    ENTER(cuFuncGetModule, 11000);
    REQUIRE_VALUE(module);
    REQUIRE_HANDLE(pool_find(&functions, function));
    *module = function->module;
    return CUDA_SUCCESS;
}

static const struct ptx_kernel *function_code(CUfunction function) {
    return pool_find(&functions, function) ? function->code : NULL;
}

static const struct ptx_kernel *kernel_code(CUkernel kernel) {
    return pool_find(&kernels, kernel) ? kernel->code : NULL;
}

static CUresult get_name(const char **name, const struct ptx_kernel *code) {
    REQUIRE_VALUE(name);
    REQUIRE_HANDLE(code);
    *name = code->name;
    return CUDA_SUCCESS;
}

static CUresult get_parameter(const struct ptx_kernel *code, size_t index, size_t *offset,
                              size_t *size) {
    REQUIRE_HANDLE(code);
    REQUIRE_VALUE(offset && index < code->parameter_count);
    *offset = code->parameters[index].offset;
    if (size)
        *size = code->parameters[index].size;
    return CUDA_SUCCESS;
}

API(cuFuncGetName, 12030, (const char **name, CUfunction function),
    get_name(name, function_code(function)))
API(cuKernelGetName, 12030, (const char **name, CUkernel kernel),
    get_name(name, kernel_code(kernel)))
API(cuFuncGetParamInfo, 12040, (CUfunction function, size_t index, size_t *offset, size_t *size),
    get_parameter(function_code(function), index, offset, size))
API(cuKernelGetParamInfo, 12040, (CUkernel kernel, size_t index, size_t *offset, size_t *size),
    get_parameter(kernel_code(kernel), index, offset, size))

static int default_attribute(const struct ptx_kernel *code, CUfunction_attribute attribute) {
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return code->max_threads ? (int)code->max_threads : MAX_BLOCK_THREADS;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
        return (int)code->shared_bytes;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
        return (int)code->local_bytes;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
        return 32;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
        return 10 * COMPUTE_MAJOR + COMPUTE_MINOR;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        return DEFAULT_SHARED_BYTES - (int)code->shared_bytes;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
        return CU_SHAREDMEM_CARVEOUT_DEFAULT;
    default:
        return 0;
    }
}

static int kernel_attribute(CUkernel kernel, CUdevice device, CUfunction_attribute attribute) {
    const struct attributes *own = &kernel->attributes[device];
    return own->is_set[attribute] ? own->values[attribute]
                                  : default_attribute(kernel->code, attribute);
}

/* What was set on the function beats what was set on its kernel, whichever came first. */
static int function_attribute(CUfunction function, CUfunction_attribute attribute) {
    if (function->attributes.is_set[attribute])
        return function->attributes.values[attribute];
    if (function->kernel)
        return kernel_attribute(function->kernel, function->module->context->device, attribute);
    return default_attribute(function->code, attribute);
}

static CUresult set_attribute(struct attributes *attributes, const struct ptx_kernel *code,
                              CUfunction_attribute attribute, int value) {
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        REQUIRE_VALUE(value >= 0 && value <= OPT_IN_SHARED_BYTES - (int)code->shared_bytes);
    else if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
        REQUIRE_VALUE(value >= CU_SHAREDMEM_CARVEOUT_DEFAULT && value <= 100);
    else
        REQUIRE_VALUE(attribute >= CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH && value >= 0 &&
                      attribute <= CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE);
    attributes->values[attribute] = value;
    attributes->is_set[attribute] = true;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    ENTER(cuFuncGetAttribute, 2020);
    REQUIRE_HANDLE(function_code(function));
    REQUIRE_VALUE(value && (unsigned)attribute < CU_FUNC_ATTRIBUTE_MAX);
    *value = function_attribute(function, attribute);
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    ENTER(cuFuncSetAttribute, 9000);
    REQUIRE_HANDLE(function_code(function));
    return set_attribute(&function->attributes, function->code, attribute, value);
}

CUresult cuKernelGetAttribute(int *value, CUfunction_attribute attribute, CUkernel kernel,
                              CUdevice device) {
    ENTER(cuKernelGetAttribute, 12000);
    REQUIRE_HANDLE(kernel_code(kernel));
    TRY(device_check(device));
    REQUIRE_VALUE(value && (unsigned)attribute < CU_FUNC_ATTRIBUTE_MAX);
    *value = kernel_attribute(kernel, device, attribute);
    return CUDA_SUCCESS;
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel,
                              CUdevice device) {
    ENTER(cuKernelSetAttribute, 12000);
    REQUIRE_HANDLE(kernel_code(kernel));
    TRY(device_check(device));
    return set_attribute(&kernel->attributes[device], kernel->code, attribute, value);
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache config) {
    ENTER(cuFuncSetCacheConfig, 3000);
    REQUIRE_HANDLE(function_code(function));
    return (unsigned)config <= CU_FUNC_CACHE_PREFER_EQUAL ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult function_resolve(CUfunction handle, CUcontext context, struct launchable *launchable) {
    CUfunction function = handle;
    if (kernel_code((CUkernel)handle))
        TRY(function_in_context((CUkernel)handle, context, &function));
    REQUIRE_HANDLE(function_code(function) && function->module->context == context);
    *launchable = (struct launchable){
        function->code,
        function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
        function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES),
        function,
    };
    return CUDA_SUCCESS;
}

/* No module here has a texture reference. */
API(cuTexRefSetArray, 2000, (CUtexref texture, CUarray array, unsigned flags),
    texture && array && flags ? CUDA_ERROR_INVALID_HANDLE : CUDA_ERROR_INVALID_VALUE)
