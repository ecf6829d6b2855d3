from cellweave.engine.arrays import Floats, Indices

class Search:
    def __init__(
        self, start: Indices, source: Indices, targets: Indices, score: Floats, target_count: int
    ) -> None: ...
    def run(self) -> tuple[Indices, float]: ...
