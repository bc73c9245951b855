"""Runs the controller, and two rivals, on measured curves in virtual time."""
