"""The snapshot, the events that it is built from, and the table of public figures."""
