"""The `tensorgraph` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorgraph.graph.absent import needs
from tensorgraph.graph.errors import OpError
from tensorgraph.serving.flags import add_flags
from tensorgraph.version import VERSION


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def _demo(args: argparse.Namespace) -> None:
    from tensorgraph.demo import run

    run(args.data, args.out, args.epochs)


def _show(args: argparse.Namespace) -> None:
    from tensorgraph.savedmodel.commands import show

    show(args.folder, args.tags)


def _run(args: argparse.Namespace) -> None:
    from tensorgraph.savedmodel.commands import run

    run(args.folder, args.inputs, args.signature, args.tags, args.out)


def _export_onnx(args: argparse.Namespace) -> None:
    from tensorgraph.onnx import export

    export(args.folder, args.out, signature=args.signature, tags=args.tags)


def _serve(args: argparse.Namespace) -> None:
    with needs("serve"):
        from tensorgraph.serving.server import serve

        serve(args)


def _compile(args: argparse.Namespace) -> None:
    from tensorgraph.serving.aot.build import compile_model

    for path in compile_model(args.folder, args.out, args.name, args.signature, args.tags, args.cpu, args.shape):
        print(f"wrote {path}")


def _info(args: argparse.Namespace) -> None:
    from tensorgraph.installation import describe

    describe()


def _clear_cache(args: argparse.Namespace) -> None:
    from tensorgraph.installation import clear_cache

    clear_cache()


def _add_model_command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder of a SavedModel")
    parser.add_argument(
        "--tags", type=lambda text: text.replace(",", " ").split(), help="which graph, if it has several: serve,gpu"
    )
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tensorgraph", description="TensorFlow 2's programming model, compiled.")
    parser.add_argument("--version", action="version", version=f"tensorgraph {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "train LeNet on MNIST, export it, load it back and test it"
    demo = commands.add_parser("demo", help=summary, description=summary)
    demo.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="a folder with MNIST's four IDX files, gzipped or not (default: 5,000 built-in digits)",
    )
    demo.add_argument(
        "--epochs", type=_positive, metavar="N", help="passes over the training images (default: 20, or 5 with --data)"
    )
    demo.add_argument(
        "--out", type=Path, metavar="DIR", help="where to keep the SavedModel (default: a temporary folder)"
    )
    demo.set_defaults(run=_demo)
    _add_model_command(commands, "show", "print a model's signatures, variables and ops").set_defaults(run=_show)
    run = _add_model_command(commands, "run", "call a signature of a model on arrays from files")
    run.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="NAME=FILE.npy, a FILE.npz of arrays by name, or FILE.npy if there is only one input",
    )
    run.add_argument("--signature", metavar="KEY", help="which one (default: serving_default, or the only one)")
    run.add_argument("--out", type=Path, metavar="FILE", help="write the results to this .npz file, not to the screen")
    run.set_defaults(run=_run)
    onnx = _add_model_command(commands, "export-onnx", "write a signature of a model as an ONNX file")
    onnx.add_argument("out", type=Path, metavar="OUT.onnx", help="the file to write")
    onnx.add_argument("--signature", metavar="KEY", help="which one (default: serving_default, or the only one)")
    onnx.set_defaults(run=_export_onnx)
    summary = "serve SavedModels over TF Serving's REST and gRPC protocols"
    serve = commands.add_parser("serve", help=summary, description=summary, allow_abbrev=False)
    add_flags(serve)
    serve.set_defaults(run=_serve)
    build = _add_model_command(commands, "compile", "make a C library of a model's signatures, which needs no Python")
    build.add_argument("--out", type=Path, required=True, help="the folder for NAME.h, libNAME.so and NAME.weights")
    build.add_argument("--name", help="what the files and the C functions are named for (default: the model's folder)")
    build.add_argument(
        "--signature", action="append", default=[], metavar="KEY", help="one to compile; repeat for more (default: all)"
    )
    build.add_argument("--cpu", default="native", help="native (the default), x86-64, or x86-64-v2, -v3 or -v4")
    build.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="INPUT=SIZES",
        help="fixes an input's sizes, or names those that are always equal: images=n,28,28,1",
    )
    build.set_defaults(run=_compile)
    summary = "print versions, the CPU's features, the devices, and the place and size of the code cache"
    commands.add_parser("info", help=summary, description=summary).set_defaults(run=_info)
    actions = commands.add_parser("cache", help="manage the code cache").add_subparsers(dest="action", required=True)
    summary = "remove the compiled code, and nothing else that is in its folder"
    actions.add_parser("clear", help=summary, description=summary).set_defaults(run=_clear_cache)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    parser = _parser()
    args, rest = parser.parse_known_args(argv)
    if rest and (args.command != "run" or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # argparse takes no more positional arguments once it has seen an option.
        args.inputs += rest
    try:
        args.run(args)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        print(f"tensorgraph: error: {cause}", file=sys.stderr)
        return 1
    except (OpError, ValueError, ModuleNotFoundError) as error:
        print(f"tensorgraph: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
