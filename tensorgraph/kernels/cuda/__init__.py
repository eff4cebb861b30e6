"""The CUDA back end. Nothing imports it unless there is a GPU, or Numba's simulator stands in for one."""
