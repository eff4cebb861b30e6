"""Pictures of the curves and of the weights. They need matplotlib, which the `plot` extra installs."""

import importlib.util
import io
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensorgraph.graph.absent import needs
from tensorgraph.training.extension import Extension
from tensorgraph.training.extensions.logs import Averaging, Entry, output, write
from tensorgraph.training.extensions.weights import weights
from tensorgraph.training.trainer import Trainer

MAX_FILTERS, MAX_WEIGHTS = 64, 24


class Canvas:
    """Where a picture goes: to a file, and in a notebook also to one output, which it updates."""

    def __init__(self, owner: Extension, filename: str) -> None:
        with needs("plot", type(owner).__name__):
            from matplotlib.figure import Figure
        self._figure, self._filename = Figure, filename
        self._shown: Any = None

    def new(self, width: float, height: float) -> Any:
        return self._figure((width, height), layout="constrained")

    def show(self, figure: Any, trainer: Trainer) -> None:
        path = output(trainer, self._filename.format(trainer))
        kind = path.suffix[1:].lower() or "png"
        write(path, data := _rendered(figure, kind))
        ipython = sys.modules.get("IPython")
        if ipython and hasattr(ipython.get_ipython(), "kernel"):
            from IPython.display import Image, display

            image = Image(data if kind == "png" else _rendered(figure, "png"))
            if self._shown is None:
                self._shown = display(image, display_id=True)
            else:
                self._shown.update(image)


def _rendered(figure: Any, kind: str) -> bytes:
    figure.savefig(stream := io.BytesIO(), format=kind)
    return stream.getvalue()


def _literal(text: str) -> str:
    """Text that matplotlib does not take for a formula."""
    return text.replace("$", r"\$")


class PlotReport(Averaging):
    """Draws the means of `y_keys` over each interval against `x_key`.

    `postprocess(figure, axes, entry)` may change the picture. `file_name` is an older spelling of `filename`.
    """

    def __init__(
        self,
        y_keys: str | Iterable[str],
        x_key: str = "iteration",
        trigger: Any = (1, "epoch"),
        postprocess: Callable[..., Any] | None = None,
        filename: str | None = None,
        marker: str = "x",
        grid: bool = True,
        *,
        file_name: str = "plot.png",
    ) -> None:
        self._y_keys = [y_keys] if isinstance(y_keys, str) else list(y_keys)
        super().__init__([*self._y_keys, x_key], trigger)
        self._x_key, self._postprocess, self._marker, self._grid = x_key, postprocess, marker, grid
        self._canvas = Canvas(self, filename or file_name)

    @staticmethod
    def available() -> bool:
        """Whether matplotlib is installed."""
        return importlib.util.find_spec("matplotlib") is not None

    def _show(self, trainer: Trainer, entry: Entry) -> None:
        entry["epoch"] = trainer.updater.epoch_detail  # Or all the points of an epoch would stand on one line.
        figure = self._canvas.new(7, 4.5)
        axes, curves = figure.subplots(), {}
        for key in self._y_keys:
            if points := [(each[self._x_key], each[key]) for each in self.log if self._x_key in each and key in each]:
                [curves[_literal(key)]] = axes.plot(*zip(*points), marker=self._marker, label=_literal(key))
        axes.set_xlabel(_literal(self._x_key))
        axes.locator_params("x", integer=True)
        axes.grid(self._grid)
        if curves:
            axes.legend(curves.values(), curves)
        if self._postprocess:
            self._postprocess(figure, axes, entry)
        self._canvas.show(figure, trainer)


class PlotWeights(Extension):
    """Draws a row for each weight of `target`, by default the updater's: its filters, and its histogram.

    Red is positive and blue negative. `filename` is formatted with the trainer, as that of a snapshot is.
    """

    trigger, _only_reads = (1, "epoch"), True

    def __init__(self, target: Any = None, filename: str = "weights.png") -> None:
        self._target, self._canvas = target, Canvas(self, filename)

    def __call__(self, trainer: Trainer) -> None:
        found = list(weights(trainer, self._target).items())
        if not found:
            raise ValueError("PlotWeights finds no trainable variable. Give it the model as its `target`.")
        shown = found[:MAX_WEIGHTS]
        heights = [2.6 if variable.ndim > 1 else 1.1 for _, variable in shown]
        figure = self._canvas.new(9, sum(heights) + 0.4)
        left_out = f", the first {len(shown)} of {len(found)} weights" if len(found) > len(shown) else ""
        figure.suptitle(f"iteration {trainer.updater.iteration}{left_out}")
        rows = figure.subplots(len(shown), 2, squeeze=False, height_ratios=heights)
        for (name, variable), (left, right) in zip(shown, rows):
            array = np.asarray(variable, np.float32)
            finite = array[np.isfinite(array)]
            limit = float(np.abs(finite).max(initial=0)) or 1
            picture = _picture(array, outputs_first=variable.name.split("/")[-1] == "W:0")
            aspect = "equal" if 0.2 < picture.shape[0] / picture.shape[1] < 5 else "auto"
            left.imshow(picture, "RdBu_r", vmin=-limit, vmax=limit, aspect=aspect, interpolation="nearest")
            left.set(xticks=[], yticks=[], facecolor="0.3")
            left.set_title(f"{_literal(name)} {list(array.shape)}", fontsize=9)
            right.hist(finite, 50, range=(-limit, limit))
            right.tick_params(labelsize=8)
        self._canvas.show(figure, trainer)


def _picture(array: np.ndarray, outputs_first: bool) -> np.ndarray:
    """A weight as a matrix, in which NaN stands for the lines between filters."""
    if array.ndim == 4:  # A filter for each output and input: of the first input, then of the second, and so on.
        filters = array.transpose(1, 0, 2, 3) if outputs_first else array.transpose(2, 3, 0, 1)
        return _tiled(filters.reshape(-1, *filters.shape[2:]))
    if array.ndim == 2 and len(array) in (28 * 28, 32 * 32):  # What each unit makes of a flattened image.
        return _tiled(array.T.reshape(-1, *[math.isqrt(len(array))] * 2)[:16])
    return array.reshape(len(array) if array.ndim > 1 else 1, -1)


def _tiled(filters: np.ndarray) -> np.ndarray:
    filters = filters[:MAX_FILTERS]
    columns = math.ceil(math.sqrt(len(filters)))
    padded = np.pad(filters, [(0, -len(filters) % columns), (0, 1), (0, 1)], constant_values=np.nan)
    return np.block([list(row) for row in padded.reshape(-1, columns, *padded.shape[1:])])[:-1, :-1]
