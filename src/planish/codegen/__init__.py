"""Building blocks of generated kernels that know no instruction set."""
