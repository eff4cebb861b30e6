"""The flags of `tensorgraph serve`, spelled as TF Serving spells them."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

GRPC_PORT = 8500

# These change no answer, so they are accepted and do nothing.
HINTS = """
    enable_grpc_healthcheck_service enable_profiler flush_filesystem_caches grpc_max_threads load_retry_interval_micros
    max_num_load_retries num_load_threads num_tflite_interpreters_per_pool num_tflite_pools num_unload_threads
    per_process_gpu_memory_fraction remove_unused_fields_from_bundle_metagraph skip_initialize_tpu
    tensorflow_inter_op_parallelism xla_cpu_compilation_enabled xla_gpu_compilation_enabled
""".split()
# These are refused, unless their value switches them off.
UNSUPPORTED = """
    enable_per_model_batching_parameters mixed_precision platform_config_file prefer_tflite_model ssl_config_file
    tensorflow_session_config_file thread_pool_factory_config_file use_alts_credentials
""".split()


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() in ("true", "1")


def _whole(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} to {most}, not {text!r}")
        return int(text)

    return parse


def _file(text: str) -> Path | None:
    return Path(text) if text else None


def _off(text: str) -> None:
    if text.lower() not in ("", "false", "0"):
        raise argparse.ArgumentTypeError("this flag of TF Serving is not supported")


# The type, the default and the help of each.
FLAGS: dict[str, tuple[Callable[[str], Any], Any, str]] = {
    "model_name": (str, "default", "the name by which clients ask for the model"),
    "model_base_path": (str, "", "a folder of numbered versions, or one SavedModel"),
    "model_config_file": (_file, None, "a ModelServerConfig in text form, in place of the two flags above"),
    "model_config_file_poll_wait_seconds": (_whole(0), 0, "how often to read it again; 0 for never"),
    "file_system_poll_wait_seconds": (_whole(0), 1, "how often to look for new versions; 0 for never"),
    "allow_version_labels_for_unavailable_models": (_boolean, False, "let a label name a version that is not loaded"),
    "saved_model_tags": (str, "serve", "which graph of a SavedModel, as tags with commas between them"),
    "host": (str, "127.0.0.1", "the address to listen on; 0.0.0.0 for all"),
    "port": (_whole(0, 65535), None, f"for gRPC; 0 for none (default: {GRPC_PORT})"),
    "rest_api_port": (_whole(0, 65535), 0, "for REST, health and metrics; 0 for none"),
    "grpc_socket_path": (_file, None, "a Unix socket for gRPC"),
    "grpc_channel_arguments": (str, "", "options for gRPC, as NAME=VALUE with commas between them"),
    "rest_api_enable_cors_support": (_boolean, False, "let web pages of any origin call the server"),
    "monitoring_config_file": (_file, None, "a MonitoringConfig in text form"),
    "enable_batching": (_boolean, False, "run requests that arrive together as one"),
    "batching_parameters_file": (_file, None, "BatchingParameters in text form"),
    "enable_model_warmup": (_boolean, True, "replay a version's assets.extra/tf_serving_warmup_requests"),
    "num_request_iterations_for_warmup": (_whole(0), 1, "how many times"),
    "enable_signature_method_name_check": (_boolean, False, "a call must be the method that its signature names"),
    "enable_serialization_as_tensor_content": (_boolean, False, "gRPC replies hold raw bytes, not typed lists"),
    "rest_api_num_threads": (_whole(0), 0, "how many calls run at once; 0 for 16, or four on each core"),
    "tensorflow_intra_op_parallelism": (_whole(0), 0, "how many threads one op may use; 0 for one on each core"),
    "tensorflow_session_parallelism": (_whole(0), 0, "the same"),
    "rest_api_timeout_in_ms": (_whole(1), 30_000, "the time that a REST or gRPC request may take"),
    "max_request_bytes": (_whole(1), 64 << 20, "the size that a request may have"),
    "max_pending_requests": (_whole(1), 1024, "how many may wait or run at once"),
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    bare: dict[str, Any] = {"nargs": "?", "const": "true"}
    for name, (kind, default, summary) in FLAGS.items():
        form = bare | {"metavar": "true|false"} if kind is _boolean else {"metavar": "VALUE"}
        summary += f" (default: {str(default).lower()})" if default else ""
        parser.add_argument(f"--{name}", type=kind, default=default, help=summary, **form)
    for name in (*HINTS, *UNSUPPORTED):
        parser.add_argument(f"--{name}", type=str if name in HINTS else _off, help=argparse.SUPPRESS, **bare)
