"""The same work in torch, ONNX Runtime and JAX, each in its best form."""
