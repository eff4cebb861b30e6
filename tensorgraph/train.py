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
from tensorgraph.savedmodel.checkpoint import (
    Checkpoint,
    CheckpointOptions,
    get_checkpoint_state,
    latest_checkpoint,
    list_variables,
    load_checkpoint,
    load_variable,
)
from tensorgraph.savedmodel.manager import CheckpointManager

__all__ = [
    "BytesList", "Checkpoint", "CheckpointManager", "CheckpointOptions", "Example",
    "ExponentialMovingAverage", "Feature", "FeatureList", "FeatureLists", "Features", "FloatList",
    "Int64List", "SequenceExample", "get_checkpoint_state", "latest_checkpoint", "list_variables",
    "load_checkpoint", "load_variable",
]  # fmt: skip
__getattr__ = absent(__name__)
