"""The oracle, the scheduler and the governor, and the monitor that feeds them."""
