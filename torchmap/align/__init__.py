"""Bring detections and a ground truth to one batch, whichever entry point they came through.

file, COCO object, dict -> GroundTruth --+-> Batch -> engine -> Evaluation
file, tensors, a saved run -> detections -+      +--> doubts, which warn or refuse

How a side is read follows from what the user states, then from what its form proves, then from its
format's convention. Where that leaves two ordinary readings, it is refused. Overlaps never choose.
"""
