"""`apex bench width`: what each command costs, and how that grows with its input."""
