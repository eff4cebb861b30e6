"""The older spellings that programs still open with."""

from tensorgraph.eager.devices import (
    get_visible_devices,
    list_logical_devices,
    list_physical_devices,
    set_visible_devices,
)
from tensorgraph.graph.absent import absent

__all__ = [
    "enable_op_determinism",
    "get_visible_devices",
    "list_logical_devices",
    "list_physical_devices",
    "set_visible_devices",
]


def enable_op_determinism() -> None:
    """Asks for the same bits from the same inputs in every run, which always holds."""


__getattr__ = absent(__name__)
