"""Compiles an ONNX model into one program. ``pipeline`` has the stages in order."""
