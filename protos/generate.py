"""Compiles the .proto files of this folder into the descriptor set that the package ships.

They hold the fields that we use of TensorFlow's messages, under its names and numbers.
After changing one, run `python protos/generate.py`, which needs grpcio-tools.
"""

from pathlib import Path

from grpc_tools import protoc

SOURCES = Path(__file__).resolve().parent
WELL_KNOWN = Path(protoc.__file__).with_name("_proto")
SHIPPED = SOURCES.parent / "tensorgraph" / "formats" / "descriptors.pb"


def generate(target: Path) -> None:
    names = sorted(path.name for path in SOURCES.glob("*.proto"))
    if protoc.main(
        ["protoc", f"-I{SOURCES}", f"-I{WELL_KNOWN}", "--include_imports", f"--descriptor_set_out={target}", *names]
    ):
        raise SystemExit("protoc failed.")


if __name__ == "__main__":
    generate(SHIPPED)
