"""Writes the files in ../fixtures that other programs made: a tiny GPT-2, its logits, and a TensorBoard event.

Run it from any folder with torch, transformers, safetensors and tensorboard: python make_fixtures.py
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from transformers import GPT2Config, GPT2LMHeadModel

FIXTURES = Path(__file__).parent.parent / "fixtures"


def main() -> None:
    torch.manual_seed(0)
    shape = {"n_layer": 2, "n_embd": 8, "n_head": 2, "n_inner": 12, "n_positions": 6, "vocab_size": 11}
    model = GPT2LMHeadModel(GPT2Config(**shape, layer_norm_epsilon=1e-2, bos_token_id=10, eos_token_id=10)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(0, 0.5)
        tokens = torch.randint(11, (2, 5))
        save_file({"tokens": tokens, "logits": model(tokens).logits}, FIXTURES / "gpt2_logits.safetensors")
    model.save_pretrained(FIXTURES / "gpt2")

    values = [Summary.Value(tag="loss", simple_value=2.5), Summary.Value(tag="lr", simple_value=0.125)]
    with (FIXTURES / "event.tfrecord").open("wb") as file:
        RecordWriter(file).write(Event(wall_time=1, step=300, summary=Summary(value=values)).SerializeToString())


if __name__ == "__main__":
    main()
