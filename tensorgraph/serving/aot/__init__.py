"""Ahead of time: from a SavedModel's signatures to a shared library, a C header and a weights file.

`programs` turns each signature into the object code that `@function` would run. `header` writes the interface that
users see, and `glue` the tables by which library.c leads from there to the programs. `build` links it all.
"""
