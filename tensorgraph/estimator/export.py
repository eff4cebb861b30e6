"""`tf.estimator.export`: what an exported model takes, and the signatures that follow from it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

import tensorgraph as tf
from tensorgraph.estimator.heads import MultiHead
from tensorgraph.feature_column.columns import parsable, sources
from tensorgraph.feature_column.tables import as_array
from tensorgraph.graph.absent import absent
from tensorgraph.keras.configs import converted

__all__ = ["ServingInputReceiver", "build_parsing_serving_input_receiver_fn", "build_raw_serving_input_receiver_fn"]

DEFAULT = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
_METHODS = {"classification": "tensorflow/serving/classify", "regression": "tensorflow/serving/regress"}


class ServingInputReceiver(NamedTuple):
    """`receiver_tensors` is a dict of TensorSpecs, in place of TensorFlow 1's placeholders.

    `features` is a function from a dict of such tensors to the features, or else a dict of some of the same specs.
    """

    features: Any
    receiver_tensors: Any

    def _features(self, received: dict[str, Any]) -> Any:
        if callable(self.features):
            return converted(self.features)(received)
        names = {id(spec): name for name, spec in self.receiver_tensors.items()}
        if unknown := [key for key, spec in self.features.items() if id(spec) not in names]:
            raise ValueError(f"The feature {unknown[0]!r} is no receiver tensor. Give a function that computes it.")
        return {
            key: received[key if self.receiver_tensors.get(key) is spec else names[id(spec)]]
            for key, spec in self.features.items()
        }


class _Parsing(ServingInputReceiver):
    """It takes serialized Examples, as the classify and regress APIs do."""


def build_raw_serving_input_receiver_fn(features: Mapping[str, Any], default_batch_size: int | None = None) -> Any:
    """The model takes tensors like these, which may be TensorSpecs, tensors or arrays, with any number of rows."""
    like = {
        key: x if isinstance(getattr(x, "dtype", None), str | tf.DType) else tf.convert_to_tensor(as_array(x))
        for key, x in features.items()
    }
    specs = {key: tf.TensorSpec([default_batch_size, *x.shape[1:]], x.dtype) for key, x in like.items()}
    return lambda: ServingInputReceiver(specs, specs)


def build_parsing_serving_input_receiver_fn(feature_spec: Any, default_batch_size: int | None = None) -> Any:
    """The model takes serialized Examples, and parses them as `make_parse_example_spec` says."""
    specs = {"examples": tf.TensorSpec([default_batch_size], tf.string)}
    return lambda: _Parsing(lambda received: tf.io.parse_example(received["examples"], feature_spec), specs)


def receivers(columns: Any, seen: dict[str, Any], takes_gaps: bool) -> list[ServingInputReceiver]:
    """One for Examples and one for tensors, from the dtype and the shape of a row that each feature had in training."""
    dtypes, parsed, specs = {key: tf.as_dtype(dtype) for key, (dtype, _) in seen.items()}, {}, {}
    for key, ways in sources(columns, dtypes).items():
        how = next((way for way in ways if way.dtype.is_floating == dtypes[key].is_floating), ways[0])
        is_fixed, row = isinstance(how, tf.io.FixedLenFeature), seen[key][1]
        specs[key] = tf.TensorSpec([None, *(row if is_fixed else [None] * len(row))], how.dtype)
        if takes_gaps and is_fixed and how.default_value is None and how.dtype.is_floating:
            how = how._replace(default_value=np.full(how.shape, np.nan, np.float32))
        parsed[key] = parsable(how)
    return [build_parsing_serving_input_receiver_fn(parsed)(), ServingInputReceiver(specs, specs)]


def signatures(predict: Callable[[Any], Any], head: Any, receiver: Any) -> dict[str, Any]:
    """TensorFlow's, for predictions by a head. Where that has no default, `predict` is the default."""
    specs = receiver.receiver_tensors if isinstance(receiver, ServingInputReceiver) else None
    if not isinstance(specs, Mapping) or not all(isinstance(spec, tf.TensorSpec) for spec in specs.values()):
        raise TypeError(f"Expected a ServingInputReceiver that receives a dict of TensorSpecs, but got {receiver!r}.")

    def traced(outputs: Callable[..., Any], method: str | None = None) -> Any:
        def serve(received: dict[str, Any]) -> Any:
            return outputs(predict(receiver._features(received)))

        named = {key: tf.TensorSpec(x.shape, x.dtype, "inputs" if method else key) for key, x in specs.items()}
        concrete = tf.function(serve, [named]).get_concrete_function()
        concrete._method_name = method
        return concrete

    def of_head(head: Any, own: Callable[..., Any]) -> dict[str, Any]:
        """The first is its default."""
        kinds = head._kinds if isinstance(receiver, _Parsing) else ()
        served = {kind: traced(lambda p, kind=kind: head._served(kind, own(p)), _METHODS[kind]) for kind in kinds}
        return served | {"predict": traced(own)}

    if not isinstance(head, MultiHead):
        found = of_head(head, lambda predictions: predictions)
        return {DEFAULT: next(iter(found.values()))} | found
    found = dict.fromkeys([DEFAULT, "predict"], traced(lambda p: {"/".join(key): x for key, x in p.items()}))
    for part in reversed(head._heads):
        own = of_head(part, lambda p, name=part.name: {key: x for (of, key), x in p.items() if of == name})
        found |= {f"{part.name}/{key}": signature for key, signature in own.items()}
        if isinstance(receiver, _Parsing):
            found[DEFAULT] = found[part.name] = next(iter(own.values()))
    return found


__getattr__ = absent(__name__)
