"""Small helpers that know nothing of APEX."""
