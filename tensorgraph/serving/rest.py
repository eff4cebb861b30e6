"""TF Serving's REST API, health and metrics, as an ASGI application."""

import asyncio
import functools
import re
import zlib
from typing import Any, NamedTuple
from urllib.parse import unquote

import orjson
from google.protobuf import json_format

from tensorgraph.graph import errors
from tensorgraph.serving import config, json_tensors, metrics
from tensorgraph.serving.failures import TooLarge, brief, for_client, invalid, too_large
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
    return Route(_APIS[action.lower()], unquote(name), int(number) if number else None, label and unquote(label))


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
                body = metrics.Exposition(len(self._models.pending), self._models.available()).text()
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
        with self._models.request(name, api, "REST"):
            body = await self._body(dict(scope["headers"]), receive)
            version, read = self._models.find(name, number, label), _tensors if api == "Predict" else _examples
            given = read(version, body) if len(body) < LARGE_BODY else await asyncio.to_thread(read, version, body)
            if api == "Predict":
                signature, arrays, arrange = given
                results = await version.run(signature, arrays)
            else:
                results = await version.scored(CLASSIFY if api == "Classify" else REGRESS, *given)
                arrange = json_tensors.as_scores
            return json_tensors.dump(results, arrange)

    async def _body(self, headers: dict[bytes, bytes], receive: Any) -> bytes:
        parts, size, more = [], 0, True
        if int(headers.get(b"content-length", 0)) > self._limit:
            raise too_large("The body", self._limit)
        while more and size <= self._limit:
            if (event := await receive())["type"] == "http.disconnect":
                raise errors.CancelledError(None, None, "The client has gone.")
            parts.append(event["body"])
            size, more = size + len(parts[-1]), event["more_body"]
        body = b"".join(parts)
        if size <= self._limit and headers.get(b"content-encoding") == b"gzip":
            try:
                size = len(body := zlib.decompressobj(31).decompress(body, self._limit + 1))
            except zlib.error as error:
                raise invalid(f"The body is not valid gzip: {error}.") from None
        if size > self._limit:
            raise too_large("The body", self._limit)
        return body


def _tensors(version: Version, body: bytes) -> Any:
    signature = version.signature((document := json_tensors.parse(body))["signature_name"])
    arrange = json_tensors.as_rows if "instances" in document else json_tensors.as_columns
    return signature, json_tensors.inputs_of(document, signature), arrange


def _examples(version: Version, body: bytes) -> Any:
    return (document := json_tensors.parse(body))["signature_name"], *json_tensors.examples_of(document)
