"""`apex bench oracle`: the oracle and its rivals, replayed on recorded allocations."""
