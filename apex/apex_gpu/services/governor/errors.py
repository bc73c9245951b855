"""Why a GPU's settings could not be changed."""

NEEDS_ROOT = (
    "changing a GPU's settings needs root: run `sudo apex govern --max-slowdown PERCENT` "
    "beside the job"
)


class Taken(Exception):
    """Another governor has one of the GPUs."""


class Unsupported(Exception):
    """The GPU lacks this knob. Nothing was changed."""


class Failure(Exception):
    """Governing cannot go on. The message says why."""
