"""AutoGraph: Python's control flow on tensors, by rewriting the functions that a trace calls."""
