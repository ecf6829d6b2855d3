"""`--embed` and its options."""

import argparse
from pathlib import Path

from cellweave.pipeline.appearance.settings import PRESETS, EmbedSettings


def add_resnet_weights(parser: argparse._ActionsContainer) -> None:
    what = "ResNet-50's model.safetensors (default: downloaded once from Hugging Face)"
    parser.add_argument("--resnet-weights", type=Path, metavar="FILE", help=what)


def add_embed_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("appearance", "These need the deep extra. Each implies --embed.")
    group.add_argument("--embed", action="store_true", help="learn how the cells look, and link them again")
    source = group.add_mutually_exclusive_group()
    source.add_argument("--embed-preset", choices=PRESETS, help="descriptors needs no ResNet-50")
    source.add_argument("--embed-model", type=Path, metavar="FILE", help="use a saved model; train none")
    group.add_argument("--embed-save", type=Path, metavar="FILE", help="save the model, for other stacks")
    add_resnet_weights(group)


def embed_settings(arguments: argparse.Namespace) -> EmbedSettings | bool:
    files = arguments.embed_model, arguments.embed_save, arguments.resnet_weights
    if not (arguments.embed or arguments.embed_preset or any(files)):
        return False
    return EmbedSettings(arguments.embed_preset or "default", *files)
