"""Finds messages hidden in the lowest one or two bits of a photo. Needs the `stego` extra."""

from mastaba.stego.detector import Finding, StegoDetector
from mastaba.stego.embedding import embed, embed_file
from mastaba.stego.scanning import default_model, draw_map, scan, scan_pixels
from mastaba.stego.training import train

__all__ = [
    "Finding",
    "StegoDetector",
    "default_model",
    "draw_map",
    "embed",
    "embed_file",
    "scan",
    "scan_pixels",
    "train",
]
