"""All that converted code uses. It knows this module as `ag__`."""

# ruff: noqa: F401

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
    unzip,
    when,
    written,
)
from tensorgraph.function.autograph.places import Attribute, Contents, Item, State
from tensorgraph.function.autograph.statements import for_, going, if_, while_
from tensorgraph.function.staging import UNREAD
