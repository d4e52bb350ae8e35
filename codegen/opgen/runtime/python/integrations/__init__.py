"""torch.compile, DTensor, ONNX, TorchScript and the FLOP counter."""
