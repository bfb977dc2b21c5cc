"""Write a network as an ONNX graph from an environment's own observations to its actions."""
