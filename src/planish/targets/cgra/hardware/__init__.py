"""The machine: the array, its instructions and configurations, and the simulator that runs them."""
