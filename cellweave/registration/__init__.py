"""Image registration. Arrays in, transforms out; only the network's modules import torch."""
