from cellweave.pipeline.inputs.frame_cells import FrameCells


def engine_cells(frames, index):
    """What the engine is given of one frame."""
    return FrameCells(frames.table(), frames.numbers, frames.spacing).cells(index)
