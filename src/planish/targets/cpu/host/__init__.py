"""What runs around the kernels: the table of steps, its driver, the threads and the weights."""
