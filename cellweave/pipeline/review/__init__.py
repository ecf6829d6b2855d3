"""Going over a result again: corrections, and the engine's profile."""
