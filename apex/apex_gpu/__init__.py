"""APEX runs an unmodified CUDA program faster, with the same results."""


def summary() -> None:
    """Prints the figures so far of this process and its living descendants, as in a notebook."""
    from apex_gpu.job.notebook.figures import own_summary_lines

    print("\n".join(own_summary_lines()))
