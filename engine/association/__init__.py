"""Tracking from scans of detections that carry no identity."""
