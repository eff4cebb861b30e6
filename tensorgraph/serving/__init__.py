"""Running an exported model outside the program that made it: a server, and libraries built ahead of time."""
