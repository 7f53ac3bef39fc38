"""Random graphs through the compiler, against ONNX Runtime and JAX."""
