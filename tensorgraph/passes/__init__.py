"""From a traced graph to the kernels, order and memory of one program."""
