"""The `tensorgraph` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from tensorgraph.version import VERSION


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def _demo(args: argparse.Namespace) -> None:
    from tensorgraph.demo import run

    run(args.data, args.out, args.epochs)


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
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    args = _parser().parse_args(argv)
    try:
        args.run(args)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        print(f"tensorgraph: error: {cause}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
