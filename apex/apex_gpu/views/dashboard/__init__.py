"""`apex-dashboard`: the live view in a terminal."""
