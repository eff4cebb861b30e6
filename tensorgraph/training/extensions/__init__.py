"""The extensions that come with the trainer."""

from tensorgraph.graph.absent import absent
from tensorgraph.training.extensions.evaluator import Evaluator
from tensorgraph.training.extensions.graphs import DumpGraph
from tensorgraph.training.extensions.graphs import DumpGraph as dump_graph
from tensorgraph.training.extensions.logs import LogReport, PrintReport, TensorBoard, observe_lr, observe_value
from tensorgraph.training.extensions.plots import PlotReport, PlotWeights
from tensorgraph.training.extensions.progress import ProgressBar
from tensorgraph.training.extensions.shifts import ExponentialShift, LinearShift, MultistepShift, Shift, StepShift
from tensorgraph.training.extensions.snapshots import snapshot, snapshot_object
from tensorgraph.training.extensions.weights import FailOnNonNumber

__all__ = [
    "DumpGraph",
    "Evaluator",
    "ExponentialShift",
    "FailOnNonNumber",
    "LinearShift",
    "LogReport",
    "MultistepShift",
    "PlotReport",
    "PlotWeights",
    "PrintReport",
    "ProgressBar",
    "Shift",
    "StepShift",
    "TensorBoard",
    "dump_graph",
    "observe_lr",
    "observe_value",
    "snapshot",
    "snapshot_object",
]
__getattr__ = absent(__name__)
