"""Checkpoints, and the messages that TFRecord files hold."""

from tensorgraph.formats.messages import (
    BytesList,
    Example,
    Feature,
    FeatureList,
    FeatureLists,
    Features,
    FloatList,
    Int64List,
    SequenceExample,
)
from tensorgraph.graph.absent import absent
from tensorgraph.ops.averages import ExponentialMovingAverage
from tensorgraph.savedmodel import sharding as experimental
from tensorgraph.savedmodel.checkpoint import Checkpoint, CheckpointOptions
from tensorgraph.savedmodel.listing import checkpoints_iterator, get_checkpoint_state, latest_checkpoint
from tensorgraph.savedmodel.manager import CheckpointManager
from tensorgraph.savedmodel.reader import list_variables, load_checkpoint, load_variable

__all__ = [
    "BytesList", "Checkpoint", "CheckpointManager", "CheckpointOptions", "Example",
    "ExponentialMovingAverage", "Feature", "FeatureList", "FeatureLists", "Features", "FloatList",
    "Int64List", "SequenceExample", "checkpoints_iterator", "experimental", "get_checkpoint_state",
    "latest_checkpoint", "list_variables", "load_checkpoint", "load_variable",
]  # fmt: skip
__getattr__ = absent(__name__)
