"""The vocabulary of every other folder: dtypes, shapes, tensors, primitives and the graph."""
