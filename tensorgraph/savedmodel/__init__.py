"""Checkpoints and SavedModels: objects, variables and traced functions, in TensorFlow's formats."""
