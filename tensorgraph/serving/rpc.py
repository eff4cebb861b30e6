"""TF Serving's PredictionService and ModelService, and gRPC's own health service."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from tensorgraph.formats import messages
from tensorgraph.serving import calls
from tensorgraph.serving.failures import CODES, for_client, invalid
from tensorgraph.serving.models import Models

# For each call, its request and what answers it.
_INFERENCE = {
    "Predict": ("PredictRequest", calls.predict),
    "Classify": ("ClassificationRequest", calls.classify),
    "Regress": ("RegressionRequest", calls.regress),
    "MultiInference": ("MultiInferenceRequest", calls.multi_inference),
}
_SERVING, _NOT_SERVING = b"\x08\x01", b"\x08\x02"  # As HealthCheckResponses.


def _choice(spec: Any) -> tuple[str, int | None, str | None]:
    return spec.name, spec.version.value if spec.HasField("version") else None, spec.version_label or None


async def _infer(api: str, models: Models, request: Any) -> Any:
    if api == "MultiInference" and not request.tasks:
        raise invalid("The request has no tasks.")
    spec = (request.tasks[0] if api == "MultiInference" else request).model_spec
    with models.request(spec.name, api, "GRPC"):
        return await _INFERENCE[api][1](models.find(*_choice(spec)), request)


async def _metadata(models: Models, request: Any) -> Any:
    if set(request.metadata_field) != {"signature_def"}:
        raise invalid("metadata_field must list signature_def, which is the only one there is.")
    version = models.find(*_choice(request.model_spec))
    reply = messages.serving("GetModelMetadataResponse")(model_spec=version.spec())
    reply.metadata["signature_def"].Pack(version.metadata)
    return reply


async def _status(models: Models, request: Any) -> Any:
    return models.status(*_choice(request.model_spec))


async def _reload(models: Models, request: Any) -> Any:
    await models.configure(request.config)
    return messages.serving("ReloadConfigResponse")(status={})


def new_server(models: Models) -> Any:
    """It has no port yet."""

    def method(request: str, answer: Callable[[Models, Any], Awaitable[Any]]) -> Any:
        async def handle(data: bytes, context: Any) -> bytes:
            try:
                return (await answer(models, messages.serving(request).FromString(data))).SerializeToString()
            except Exception as raised:
                error = invalid(f"That is no {request}.") if isinstance(raised, DecodeError) else for_client(raised)
            # Clients drop a status of more than 8 KiB.
            return await context.abort(grpc.StatusCode[CODES[error.error_code]], error.message[:1000])

        return grpc.unary_unary_rpc_method_handler(handle)

    async def health(data: bytes, context: Any) -> bytes:
        return _SERVING if models.is_ready() else _NOT_SERVING

    inference = {api: method(request, functools.partial(_infer, api)) for api, (request, _) in _INFERENCE.items()}
    services = {
        "tensorflow.serving.PredictionService": inference
        | {"GetModelMetadata": method("GetModelMetadataRequest", _metadata)},
        "tensorflow.serving.ModelService": {
            "GetModelStatus": method("GetModelStatusRequest", _status),
            "HandleReloadConfigRequest": method("ReloadConfigRequest", _reload),
        },
        "grpc.health.v1.Health": {"Check": grpc.unary_unary_rpc_method_handler(health)},
    }
    # With a reusable port, two servers would share its requests unnoticed.
    options: dict[str, Any] = {
        "grpc.so_reuseport": 0,
        "grpc.max_receive_message_length": models.flags.max_request_bytes,
    }
    for argument in filter(None, models.flags.grpc_channel_arguments.split(",")):
        name, equals, value = argument.partition("=")
        if not equals:
            raise invalid(f"--grpc_channel_arguments must be NAME=VALUE with commas between them, not {argument!r}.")
        options[name] = int(value) if value.removeprefix("-").isdecimal() else value
    handlers = [grpc.method_handlers_generic_handler(*service) for service in services.items()]
    return grpc.aio.server(handlers=handlers, options=list(options.items()))
