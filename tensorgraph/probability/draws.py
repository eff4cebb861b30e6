"""The result of inference."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensorgraph.graph.absent import needs
from tensorgraph.probability.model import Model


class Draws(Mapping[str, np.ndarray]):
    """For each unobserved variable, an array of shape `(chains, draws, ...)`.

    `stats` has what NUTS noted of each draw, under ArviZ's names.
    """

    def __init__(self, values: dict[str, np.ndarray], stats: dict[str, np.ndarray], model: Model) -> None:
        self._values, self.stats = values, stats
        self._observed = {name: x.numpy() for name, x in model.observed.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._values:
            raise KeyError(f"There are no draws of {name!r}, only of {', '.join(self._values)}.")
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    @property
    def divergences(self) -> int:
        """How many of the draws ended in a divergence. `stats["diverging"]` tells which."""
        return int(np.sum(self.stats.get("diverging", 0)))

    def to_arviz(self, posterior_predictive: Mapping[str, Any] | None = None) -> Any:
        """The draws, their stats and the data as ArviZ's InferenceData, or from ArviZ 1.0 on its DataTree."""
        with needs("arviz"):
            import arviz

        groups = {"posterior": self._values, "sample_stats": self.stats, "observed_data": self._observed}
        groups = {key: dict(x) for key, x in (groups | {"posterior_predictive": posterior_predictive}).items() if x}
        return arviz.from_dict(**groups) if arviz.__version__.startswith("0.") else arviz.from_dict(groups)

    def __repr__(self) -> str:
        chains, draws = next(iter(self.values())).shape[:2]
        return f"<Draws of {', '.join(self)}: {chains} chains of {draws}, {self.divergences} divergences>"
