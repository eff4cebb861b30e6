"""The parts of `tf.distribute` that TensorFlow calls experimental."""

from typing import Any

from tensorgraph.distribute import mirrored
from tensorgraph.distribute.options import CommunicationImplementation, CommunicationOptions, ValueContext
from tensorgraph.graph.absent import absent

__all__ = [
    "CollectiveCommunication", "CommunicationImplementation", "CommunicationOptions", "MultiWorkerMirroredStrategy",
    "ValueContext",
]  # fmt: skip
__getattr__ = absent(__name__)
CollectiveCommunication = CommunicationImplementation


class MultiWorkerMirroredStrategy(mirrored.MultiWorkerMirroredStrategy):
    """The older name, whose arguments are in another order."""

    def __init__(self, communication: Any = CommunicationImplementation.AUTO, cluster_resolver: None = None) -> None:
        super().__init__(cluster_resolver)
