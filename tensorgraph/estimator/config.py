"""How a run is set up."""

import dataclasses
from typing import Any


class ModeKeys:
    """What an `input_fn` or a head that takes `mode` is told."""

    TRAIN, EVAL, PREDICT = "train", "eval", "infer"


_UNSET: Any = ...


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """Where an estimator keeps its state, its seed, and how often it saves and logs. None turns an interval off.

    A checkpoint is written every `save_checkpoints_steps` or else every 600 seconds, and at the end of `train`.
    """

    model_dir: Any = None
    tf_random_seed: int | None = None
    save_summary_steps: int | None = 100
    save_checkpoints_steps: int | None = None
    save_checkpoints_secs: float | None = _UNSET
    session_config: None = None
    keep_checkpoint_max: int | None = 5
    keep_checkpoint_every_n_hours: float = 10000
    log_step_count_steps: int | None = 100
    train_distribute: None = None

    def __post_init__(self) -> None:
        if self.save_checkpoints_secs is _UNSET:
            object.__setattr__(self, "save_checkpoints_secs", None if self.save_checkpoints_steps else 600)
        if self.save_checkpoints_steps and self.save_checkpoints_secs:
            raise ValueError("Give either save_checkpoints_steps or save_checkpoints_secs.")
        if self.session_config is not None or self.train_distribute is not None:
            raise NotImplementedError("An estimator takes no session_config and no train_distribute.")

    def replace(self, **changes: Any) -> "RunConfig":
        """A copy with other values."""
        both = dict.fromkeys(["save_checkpoints_steps", "save_checkpoints_secs"])
        return dataclasses.replace(self, **(both | changes if both.keys() & changes else changes))
