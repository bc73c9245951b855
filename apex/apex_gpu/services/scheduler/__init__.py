"""The `reorder` feature's planner: from kernels to footprints, and from hazards to graphs."""
