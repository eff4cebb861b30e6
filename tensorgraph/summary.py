"""`tf.summary`: event files for TensorBoard."""

from types import SimpleNamespace as _Namespace

from tensorgraph.graph.absent import absent
from tensorgraph.ops import summaries as _summaries
from tensorgraph.ops.summaries import (
    SummaryWriter,
    create_file_writer,
    create_noop_writer,
    flush,
    histogram,
    image,
    record_if,
    scalar,
    should_record_summaries,
    text,
)

experimental = _Namespace(get_step=_summaries.get_step, set_step=_summaries.set_step)

__all__ = [
    "SummaryWriter",
    "create_file_writer",
    "create_noop_writer",
    "experimental",
    "flush",
    "histogram",
    "image",
    "record_if",
    "scalar",
    "should_record_summaries",
    "text",
]
__getattr__ = absent(__name__)
