"""Reads ONNX. ``graphs`` walks a model, and the modules of operators fill ``registry``."""
