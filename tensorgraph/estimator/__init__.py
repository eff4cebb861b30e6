"""`tf.estimator`: models for tables, which train, evaluate, predict and export from a folder that keeps their state."""

from tensorgraph.estimator import export, inputs
from tensorgraph.estimator.config import ModeKeys, RunConfig
from tensorgraph.estimator.estimator import Estimator, EvalSpec, TrainSpec, train_and_evaluate
from tensorgraph.estimator.forests import TensorForestClassifier, TensorForestRegressor
from tensorgraph.estimator.heads import Head, MultiHead
from tensorgraph.estimator.networks import (
    DNNClassifier,
    DNNEstimator,
    DNNRegressor,
    LinearClassifier,
    LinearEstimator,
    LinearRegressor,
    NanLossDuringTrainingError,
)
from tensorgraph.estimator.standard_heads import (
    BinaryClassHead,
    MultiClassHead,
    MultiLabelHead,
    RegressionHead,
    regression_head,
)
from tensorgraph.graph.absent import absent

# As `tf.contrib.estimator` called them.
binary_classification_head, multi_class_head = BinaryClassHead, MultiClassHead
multi_label_head, multi_head = MultiLabelHead, MultiHead

__all__ = [
    "BinaryClassHead", "DNNClassifier", "DNNEstimator", "DNNRegressor", "Estimator", "EvalSpec", "Head",
    "LinearClassifier", "LinearEstimator", "LinearRegressor", "ModeKeys", "MultiClassHead", "MultiHead",
    "MultiLabelHead", "NanLossDuringTrainingError", "RegressionHead", "RunConfig", "TensorForestClassifier",
    "TensorForestRegressor", "TrainSpec", "binary_classification_head", "export", "inputs", "multi_class_head",
    "multi_head", "multi_label_head", "regression_head", "train_and_evaluate",
]  # fmt: skip
__getattr__ = absent(__name__)
