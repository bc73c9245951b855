"""The memory oracle: learns a process's allocations and frees, and steers its pool."""
