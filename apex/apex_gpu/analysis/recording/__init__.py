"""Recordings: a run's events in a file. docs/internals/analysis.md has the format."""

RECORDING_SUFFIX = ".apexrec"
