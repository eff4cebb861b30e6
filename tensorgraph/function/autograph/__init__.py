"""AutoGraph: Python's control flow on tensors, by rewriting the source of the functions that a trace calls."""
