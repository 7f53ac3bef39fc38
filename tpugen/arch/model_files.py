"""Tells a model's format by the name of its file."""

from pathlib import Path

_STABLEHLO = (".mlir", ".mlirbc", ".stablehlo", ".bc")
MODEL_NAMES = ".onnx, .mlir or .mlirbc"


def is_stablehlo(path: Path) -> bool:
    return path.suffix.lower() in _STABLEHLO


def is_model(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" or is_stablehlo(path)
