"""Turns a snapshot into text or JSON."""
