"""State and differentiation outside a graph: variables, modules and the tape."""
