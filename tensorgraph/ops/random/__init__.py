"""Random numbers. A stream gives a state, and a distribution is a pure function of that state."""
