"""A training loop in the style of Chainer's: an updater takes the steps, and extensions do everything else."""

from tensorgraph.graph.absent import absent
from tensorgraph.training import extensions, triggers
from tensorgraph.training.classifier import Classifier
from tensorgraph.training.extension import PRIORITY_EDITOR, PRIORITY_READER, PRIORITY_WRITER, Extension, make_extension
from tensorgraph.training.reporter import Reporter, report
from tensorgraph.training.serialization import load_snapshot, save_snapshot
from tensorgraph.training.trainer import Trainer
from tensorgraph.training.triggers import get_trigger
from tensorgraph.training.updaters import StandardUpdater, Updater

__all__ = [
    "PRIORITY_EDITOR",
    "PRIORITY_READER",
    "PRIORITY_WRITER",
    "Classifier",
    "Extension",
    "Reporter",
    "StandardUpdater",
    "Trainer",
    "Updater",
    "extensions",
    "get_trigger",
    "load_snapshot",
    "make_extension",
    "report",
    "save_snapshot",
    "triggers",
]
__getattr__ = absent(__name__)
