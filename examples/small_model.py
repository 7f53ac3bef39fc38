"""Writes model.onnx, a small CNN with random weights, and its input, image.npy."""

import argparse
from pathlib import Path

import numpy as np
import onnx

GRAPH = """
    <opset_import: ["" : 20]>
    cnn (float[N, 3, H, W] image) => (float[N, 10] scores) {
        convolved = Conv <pads = [1, 1, 1, 1]> (image, filters)
        active = Relu(convolved)
        pooled = GlobalAveragePool(active)
        features = Flatten(pooled)
        logits = MatMul(features, classifier)
        scores = Softmax(logits)
    }
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    random, model = np.random.default_rng(0), onnx.parser.parse_model(GRAPH)
    for name, shape in {"filters": (16, 3, 3, 3), "classifier": (16, 10)}.items():
        weights = random.normal(0, 0.2, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "image.npy", random.random((1, 3, 16, 16), np.float32))
    print(f"wrote model.onnx and image.npy into {folder}")


if __name__ == "__main__":
    main()
