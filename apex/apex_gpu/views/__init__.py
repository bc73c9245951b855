"""Turns snapshots into the summary, the report, the dashboard and metrics."""
