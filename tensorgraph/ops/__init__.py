"""The public ops, written as compositions of primitives."""
