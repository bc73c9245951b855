"""Recordings: a run's events in a file. docs/recordings.md has the format."""

RECORDING_SUFFIX = ".apexrec"
