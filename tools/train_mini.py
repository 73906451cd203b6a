#!/usr/bin/env python3
"""Makes the bundled model in four steps, of which only the two that train want a GPU.

models/README.md gives the commands and describes the result.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import torch
from gguf import GGML_QUANT_VERSION, LlamaFileType
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file, save_file

from mini.corpus import prepare_corpus
from mini.mtp import MTP_FILE, train_mtp
from mini.training import MIN_BATCH_TOKENS, train
from modelkit.checkpoint import checkpoint_name, from_checkpoint, text_config
from modelkit.folder import write_tokenizer
from modelkit.gguf_file import write_gguf
from modelkit.model import Bytes, Model, encode
from modelkit.shape import Shape, Slot
from modelkit.vocabulary import TURN_END, Vocabulary, read_vocabulary

SHAPE = Shape(
    layers=4,
    hidden=256,
    ffn=1024,
    heads=2,
    kv_heads=1,
    key_heads=2,
    value_heads=4,
    vocab=7168,
    context=8192,
    tied=True,
)
METADATA = {
    "general.license": "apache-2.0",
    "general.description": "Trained on WordNet 3.0 (Copyright 2006 by Princeton University) "
    "and the novels of Jane Austen.",
    "general.file_type": int(LlamaFileType.MOSTLY_Q8_0),
    "general.quantization_version": GGML_QUANT_VERSION,
    "general.sampling.temp": 0.2,
    "general.sampling.top_p": 0.8,
    "general.sampling.top_k": 20,
}


def run_prepare(options: argparse.Namespace) -> None:
    options.work.mkdir(parents=True, exist_ok=True)
    vocabulary = prepare_corpus(options.root, options.work, SHAPE.vocab)
    write_tokenizer(vocabulary, options.work)
    config = text_config(SHAPE) | {"eos_token_id": vocabulary.added_id(TURN_END)}
    (options.work / "config.json").write_text(json.dumps(config, indent=2))


def run_train(options: argparse.Namespace) -> None:
    model = train(options.work, options.seconds, options.batch * MIN_BATCH_TOKENS)
    model.to("cpu", torch.bfloat16).save_pretrained(options.folder)
    write_tokenizer(vocabulary_in(options.work), options.folder)


def run_train_mtp(options: argparse.Namespace) -> None:
    batch_tokens = options.batch * MIN_BATCH_TOKENS
    tensors = train_mtp(options.work, options.folder, options.seconds, batch_tokens)
    save_file(tensors, options.folder / MTP_FILE)


def run_export(options: argparse.Namespace) -> None:
    shape = replace(SHAPE, mtp=True)
    tensors = load_file(options.folder / "model.safetensors") | load_file(options.folder / MTP_FILE)

    def type_of(slot: Slot) -> Type:
        return Type.Q8_0 if slot.is_matrix else Type.F32

    def bytes_of(slot: Slot) -> Bytes:
        values = tensors[checkpoint_name(shape, slot)].float().numpy()
        return encode(from_checkpoint(shape, slot, values), type_of(slot))

    model = Model("Sluice Mini", shape, vocabulary_in(options.folder), type_of, bytes_of, METADATA)
    write_gguf(model, options.gguf)


def vocabulary_in(folder: Path) -> Vocabulary:
    return read_vocabulary(json.loads((folder / "tokenizer.json").read_bytes()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(required=True)

    step = steps.add_parser("prepare", help="learn the vocabulary and tokenize the text")
    step.add_argument("work", type=Path, help="folder for the result")
    step.add_argument(
        "--root", type=Path, default=Path("/"), help="where the packages are unpacked"
    )
    step.set_defaults(run=run_prepare)

    for name, run, seconds, summary in (
        ("train", run_train, 130, "train the trunk, and save a Hugging Face folder"),
        ("train-mtp", run_train_mtp, 55, f"train an MTP layer, and add {MTP_FILE} to that folder"),
    ):
        step = steps.add_parser(name, help=summary)
        step.add_argument("work", type=Path, help="the folder that prepare wrote")
        step.add_argument("folder", type=Path)
        step.add_argument("--seconds", type=float, default=seconds)
        step.add_argument(
            "--batch", type=int, default=16, help=f"in units of {MIN_BATCH_TOKENS} tokens"
        )
        step.set_defaults(run=run)

    step = steps.add_parser("export", help="convert that folder to a Q8_0 GGUF")
    step.add_argument("folder", type=Path)
    step.add_argument("gguf", type=Path)
    step.set_defaults(run=run_export)

    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
