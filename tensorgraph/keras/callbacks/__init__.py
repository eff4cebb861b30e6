"""Callbacks: objects that `fit`, `evaluate` and `predict` tell of their progress."""

from tensorgraph.graph.absent import absent
from tensorgraph.keras.callbacks.backups import BackupAndRestore
from tensorgraph.keras.callbacks.base import Callback, CallbackList, History, LambdaCallback, ProgbarLogger
from tensorgraph.keras.callbacks.loggers import CSVLogger, TensorBoard
from tensorgraph.keras.callbacks.steering import (
    EarlyStopping,
    LearningRateScheduler,
    ModelCheckpoint,
    ReduceLROnPlateau,
    TerminateOnNaN,
)

__all__ = [
    "BackupAndRestore", "CSVLogger", "Callback", "CallbackList", "EarlyStopping", "History", "LambdaCallback",
    "LearningRateScheduler", "ModelCheckpoint", "ProgbarLogger", "ReduceLROnPlateau", "TensorBoard", "TerminateOnNaN",
]  # fmt: skip
__getattr__ = absent(__name__)
