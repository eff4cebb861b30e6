"""TF Serving's REST API, health and metrics, as an ASGI application."""

import asyncio
import functools
import re
import urllib.parse
import zlib
from typing import Any, NamedTuple

import orjson
from google.protobuf import json_format

from tensorgraph.graph import errors
from tensorgraph.serving import config, json_tensors, metrics
from tensorgraph.serving.failures import brief, for_client, invalid
from tensorgraph.serving.models import Models
from tensorgraph.serving.version import CLASSIFY, REGRESS, Version

JSON = b"application/json"
LARGE_BODY = 1 << 16  # From here on a thread decodes it, so that other requests get their turn.
_STATUS = {3: 400, 9: 400, 11: 400, 5: 404, 6: 409, 10: 409, 7: 403, 16: 401, 8: 429, 12: 501, 14: 503, 4: 504}
_ROUTE = re.compile(
    r"/v1/models/([^/:]+)(?:/versions/(\d{1,19})|/labels/([^/:]+))?(/metadata|:predict|:classify|:regress|)", re.I
)
_APIS = {
    "": "GetModelStatus",
    "/metadata": "GetModelMetadata",
    ":predict": "Predict",
    ":classify": "Classify",
    ":regress": "Regress",
}
_CORS = [
    (b"access-control-allow-origin", b"*"),
    (b"access-control-allow-methods", b"POST, GET"),
    (b"access-control-allow-headers", b"Content-Type"),
]


class TooLarge(errors.ResourceExhaustedError):
    """HTTP has a status of its own for it."""


class Route(NamedTuple):
    api: str
    name: str
    number: int | None
    label: str | None


@functools.lru_cache(256)
def _route(method: str, path: bytes) -> Route:
    if (found := _ROUTE.fullmatch(path.decode())) is None or method != ("POST" if ":" in found[4] else "GET"):
        raise invalid(f"There is no route {method} {brief(path.decode())}. Try POST /v1/models/NAME:predict.")
    name, number, label, action = found.groups()
    return Route(
        _APIS[action.lower()], urllib.parse.unquote(name), number and int(number), label and urllib.parse.unquote(label)
    )


def _plain(message: Any) -> dict[str, Any]:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


class Application:
    def __init__(self, models: Models) -> None:
        self._models, self._limit = models, models.flags.max_request_bytes
        self._cors = _CORS if models.flags.rest_api_enable_cors_support else []
        given = config.read(path := models.flags.monitoring_config_file, "MonitoringConfig").prometheus_config
        self._metrics = (given.path or "/monitoring/prometheus/metrics", "/metrics") if given.enable or not path else ()

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        status, kind, path = 200, JSON, scope["path"]
        try:
            if path in ("/health", "/healthz"):
                if not self._models.is_ready():
                    raise errors.UnavailableError(None, None, "A model has no version that is available.")
                body = b'{"status":"SERVING"}'
            elif path in self._metrics:
                body = metrics.Exposition(self._models.scheduler.pending, self._models.available()).text()
                kind = metrics.CONTENT_TYPE
            elif self._cors and scope["method"] == "OPTIONS":
                body = b""
            else:
                body = await self._answer(_route(scope["method"], scope["raw_path"]), scope, receive)
        except Exception as raised:
            error = for_client(raised)
            status = 413 if type(error) is TooLarge else _STATUS.get(error.error_code, 500)
            body = orjson.dumps({"error": error.message.encode(errors="backslashreplace").decode()})
        headers = [(b"content-type", kind), (b"content-length", b"%d" % len(body)), *self._cors]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _answer(self, route: Route, scope: dict[str, Any], receive: Any) -> bytes:
        api, name, number, label = route
        if api == "GetModelStatus":
            return orjson.dumps(_plain(self._models.status(name, number, label)))
        if api == "GetModelMetadata":
            version = self._models.find(name, number, label)
            spec = version.spec() | {"version": str(version.number)}
            return orjson.dumps({"model_spec": spec, "metadata": {"signature_def": _plain(version.metadata)}})
        with metrics.Request(name if name in self._models.by_name else "", api, "REST"):
            async with asyncio.timeout(self._models.scheduler.seconds):
                body = await self._body(dict(scope["headers"]), receive)
                return await self._infer(api, self._models.find(name, number, label), body)

    async def _body(self, headers: dict[bytes, bytes], receive: Any) -> bytes:
        pieces, size, more = list[bytes](), 0, int(headers.get(b"content-length", 0)) <= self._limit
        while more and size <= self._limit:
            if (event := await receive())["type"] == "http.disconnect":
                raise errors.CancelledError(None, None, "The client has gone.")
            pieces.append(event["body"])
            size, more = size + len(event["body"]), event["more_body"]
        body = b"".join(pieces)
        if pieces and size <= self._limit and headers.get(b"content-encoding") == b"gzip":
            try:
                size = len(body := zlib.decompressobj(31).decompress(body, self._limit + 1))
            except zlib.error as error:
                raise invalid(f"The body is not valid gzip: {error}.") from None
        if not pieces or size > self._limit:
            raise TooLarge(None, None, f"The body is over the limit of {self._limit} bytes.")
        return body

    async def _infer(self, api: str, version: Version, body: bytes) -> bytes:
        def decode() -> tuple[str, bool, Any]:
            key = (document := json_tensors.parse(body))["signature_name"]
            if api != "Predict":
                return key, True, json_tensors.examples_of(document)
            return key, "instances" in document, json_tensors.inputs_of(document, version.signature(key))

        key, by_rows, inputs = decode() if len(body) < LARGE_BODY else await asyncio.to_thread(decode)
        if api != "Predict":
            results = await version.scored(key, CLASSIFY if api == "Classify" else REGRESS, inputs)
            return json_tensors.dump(results, json_tensors.as_scores)
        results = await self._models.scheduler.run(version.signature(key), inputs)
        if by_rows and (len(firsts := {y.shape[:1] for y in results.values()}) != 1 or () in firsts):
            shapes = {name: y.shape for name, y in results.items()}
            raise invalid(f"The outputs {shapes} do not share a first axis, so send `inputs`, not `instances`.")
        return json_tensors.dump(results, json_tensors.as_rows if by_rows else json_tensors.as_columns)
