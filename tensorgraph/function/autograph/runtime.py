"""All that converted code uses. It knows this module as `ag__`."""

from tensorgraph.function.autograph.calls import callee, iterated
from tensorgraph.function.autograph.expressions import (
    add,
    and_,
    attribute,
    chain,
    collect,
    condition,
    discarded,
    each,
    if_else,
    is_in,
    item,
    not_,
    or_,
    or_unread,
    raised,
    result,
    when,
    written,
)  # fmt: skip
from tensorgraph.function.autograph.places import Attribute, Contents, Item, State
from tensorgraph.function.autograph.statements import for_, going, if_, while_
from tensorgraph.function.staging import UNREAD

__all__ = [
    "UNREAD",
    "Attribute",
    "Contents",
    "Item",
    "State",
    "add",
    "and_",
    "attribute",
    "callee",
    "chain",
    "collect",
    "condition",
    "discarded",
    "each",
    "for_",
    "going",
    "if_",
    "if_else",
    "is_in",
    "item",
    "iterated",
    "not_",
    "or_",
    "or_unread",
    "raised",
    "result",
    "when",
    "while_",
    "written",
]  # fmt: skip
