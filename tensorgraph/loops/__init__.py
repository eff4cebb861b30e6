"""The loop IR that primitives lower to. It is the same for every device.

An `Array` is a function from an index to a scalar `Expr`, so fusing two ops is composing two
functions. A `Buffer` is an array that is kept in memory, and a `Nest` is the loops that fill some.
"""
