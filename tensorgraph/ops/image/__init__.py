"""Ops on an image [height, width, channels], or on a batch of them."""
