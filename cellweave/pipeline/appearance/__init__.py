"""How cells look: their descriptors, and the embeddings learnt from a first run."""
