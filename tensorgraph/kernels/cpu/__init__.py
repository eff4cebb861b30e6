"""The CPU back end: loop nests as explicit vector code, in one native program for each graph."""
