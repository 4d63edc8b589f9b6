"""Optical flow, tracking, zones and drawing: arithmetic on pictures, with no event loop."""
