/* The table of features. A row has the constant, the name, whether it is on by default, and the
 * fields of `struct feature` in intercept/features.c. A new row changes APEX_LAYOUT_VERSION. */

// clang-format off
FEATURE(APEX_SUBMIT, "submit", true, .queues = true, .reports_verdict = true,
        .functions = CONTEXT_FUNCTIONS "cuDevicePrimaryCtxGetState cuStreamGetCtx cuStreamGetFlags "
                     "cuStreamIsCapturing cuFuncGetName cuKernelGetName cuFuncGetParamInfo "
                     "cuKernelGetParamInfo cuFuncGetAttribute cuKernelGetAttribute")

FEATURE(APEX_BLAS, "blas", true, .needs_submit = true, .queues = true, .reports_verdict = true,
        .watches_libraries = true,
        .start = blas_start, .wrap = blas_wrap, .answer = hot_query_recall,
        .nested_call = matmul_note_queued_call, .forget_kernels = blas_forget_calls)

FEATURE(APEX_BATCH, "batch", true, .needs_submit = true, .reports_verdict = true,
        .functions = GRAPH_FUNCTIONS,
        .wrap = batch_wrap, .submit = batch_submit, .review = batch_review,
        .image_loaded = grid_id_check_begin, .unload = batch_drop_graphs,
        .release_memory = batch_release_memory, .memory_held = graph_memory_of,
        .context_gone = graph_memory_forget)

FEATURE(APEX_HOST, "host", true, .ended_by = OBSERVERS, .first_report = APEX_FEW_LAUNCHES,
        .launch = placement_of_launcher, .submitter_idles = placement_of_submitter,
        .review = host_review)

FEATURE(APEX_MALLOC, "malloc", false, .start = host_check_allocator)

/* Its hooks serve the next three features too. */
FEATURE(APEX_POOL, "pool", true,
        .ended_by = OBSERVERS | UNSEEN | BIT(APEX_FAILED) | BIT(APEX_FATAL_ERROR),
        .functions = MEMORY_FUNCTIONS,
        .start = arenas_read_settings, .wrap = memory_wrap, .ended = pool_end,
        .allocated = pool_note_allocation,
        .release_memory = pool_release_memory, .memory_held = arenas_footprint_on,
        .context_gone = arenas_context_gone)

FEATURE(APEX_COMPRESS, "compress", false, .ended_by = UNSEEN,
        .functions = MEMORY_FUNCTIONS MAPPING_FUNCTIONS "cuMemGetAllocationGranularity "
                     "cuMemGetAllocationPropertiesFromHandle",
        .wrap = compress_wrap)

FEATURE(APEX_L2, "l2", false, .ended_by = OBSERVERS | UNSEEN | BIT(APEX_FAILED),
        .first_report = APEX_FEW_LAUNCHES,
        .functions = MEMORY_FUNCTIONS "cuStreamSetAttribute cuCtxGetLimit cuCtxSetLimit "
                     "cuCtxResetPersistingL2Cache",
        .wrap = l2_wrap)

FEATURE(APEX_SPILL, "spill", false, .ended_by = UNSEEN,
        .functions = MEMORY_FUNCTIONS "cuMemHostAlloc cuMemFreeHost cuMemHostGetDevicePointer_v2",
        .start = spill_read_settings)

FEATURE(APEX_REORDER, "reorder", false, .needs_submit = true, .queues = true,
        .first_report = APEX_FEW_LAUNCHES,
        .functions = GRAPH_FUNCTIONS EVENT_FUNCTIONS "cuPointerGetAttributes cuKernelGetFunction "
                     "cuEventDestroy_v2 cuStreamWaitEvent cuGraphClone cuGraphExecGetFlags "
                     "cuGraphGetNodes cuGraphGetEdges_v2 cuGraphNodeGetType "
                     "cuGraphAddDependencies_v2 cuGraphRemoveDependencies_v2 "
                     "cuGraphKernelNodeGetParams_v2 cuGraphKernelNodeGetAttribute "
                     "cuGraphMemsetNodeGetParams cuGraphMemcpyNodeGetParams",
        .start = reorder_start, .wrap = reorder_wrap, .review = reorder_review,
        .image_loaded = image_copy_make, .tensor_changed = reorder_note_tensor)

/* Last, so that the agent's own work passes no other feature. */
FEATURE(APEX_GRAPHS, "graphs", false, .queues = true, .first_report = APEX_FEW_LAUNCHES,
        .ended_by = OBSERVERS | UNSEEN | BIT(APEX_LAUNCH_BLOCKING) | BIT(APEX_LOGGING) |
                    BIT(APEX_FAILED) | BIT(APEX_FATAL_ERROR),
        .functions = CONTEXT_FUNCTIONS MAPPING_FUNCTIONS "cuCtxSynchronize cuMemGetInfo_v2 "
                     "cuFuncGetName cuKernelGetName cuFuncGetParamInfo cuKernelGetParamInfo "
                     "cuPointerGetAttributes cuStreamCreate cuStreamIsCapturing "
                     "cuStreamEndCapture cuGraphDestroy",
        .start = graphs_start, .wrap = graphs_wrap, .review = graphs_review, .ended = graphs_end,
        .release_memory = pools_take_back, .memory_held = pools_bytes_on,
        .forget_kernels = signatures_forget, .context_gone = own_stream_forget)
// clang-format on
