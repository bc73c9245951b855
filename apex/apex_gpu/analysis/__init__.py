"""Turns records and counters, live or recorded, into snapshots."""
