"""tf.autograph: Python's control flow on tensors."""

from types import SimpleNamespace as _Namespace

from tensorgraph.function.autograph import directives as _directives
from tensorgraph.function.autograph.directives import set_verbosity, to_code, to_graph
from tensorgraph.graph.absent import absent

experimental = _Namespace(do_not_convert=_directives.do_not_convert, set_loop_options=_directives.set_loop_options)

__all__ = ["experimental", "set_verbosity", "to_code", "to_graph"]
__getattr__ = absent(__name__)
