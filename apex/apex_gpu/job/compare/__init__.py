"""`apex compare`: a command with and without APEX, in turns."""
