"""The extensions that come with the trainer."""

from tensorgraph.graph.absent import absent

__all__: list[str] = []
__getattr__ = absent(__name__)
