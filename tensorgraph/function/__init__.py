"""From Python functions to graphs: tracing, the trace cache and control flow."""
