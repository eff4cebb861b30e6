"""Fourier transforms, and the framing and windows of short-time analysis."""
