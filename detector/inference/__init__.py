"""Inference with a trained model: detections, pseudo-labels, click boxes, masks and ONNX export."""
