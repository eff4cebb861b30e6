"""The files that configure the server, which hold protobuf messages in text form."""

from pathlib import Path
from typing import Any

from google.protobuf import text_format

from tensorgraph.formats import messages
from tensorgraph.serving.failures import invalid


def read(path: Path | None, kind: str) -> Any:
    """An empty message if there is no file."""
    message = messages.serving(kind)()
    try:
        return text_format.Parse(path.read_text("utf-8-sig"), message) if path else message
    except (text_format.ParseError, UnicodeError) as error:
        raise invalid(f"{path} is not a {kind} in text form: {error}") from None


def from_flags(flags: Any) -> Any:
    if flags.model_config_file:
        return read(flags.model_config_file, "ModelServerConfig")
    if not flags.model_base_path:
        raise invalid("Say what to serve, with --model_base_path or --model_config_file.")
    model = {"name": flags.model_name, "base_path": flags.model_base_path}
    return messages.serving("ModelServerConfig")(model_config_list={"config": [model]})


def models_of(config: Any) -> dict[str, Any]:
    """The ModelConfigs of a ModelServerConfig, by name."""
    if not config.HasField("model_config_list"):
        raise invalid("The configuration has no model_config_list.")
    models = {}
    for model in config.model_config_list.config:
        if not (model.name and model.base_path):
            raise invalid("Each model needs a name and a base_path.")
        if model.name in models:
            raise invalid(f"The model {model.name!r} is listed twice.")
        if model.model_platform not in ("", "tensorflow"):
            raise invalid(f"The model_platform {model.model_platform!r} is not supported.")
        if model.HasField("logging_config"):
            raise invalid("logging_config is not supported.")
        models[model.name] = model
    return models
