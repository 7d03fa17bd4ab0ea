"""Writes tests/fixtures/tokenizers/: two small tokenizers, and what `tokenizers` gives for each kind made of them.

pip install tokenizers && python tests/reference/make_tokenizers.py
"""

import json
import random
import re
from pathlib import Path

import tokenizer_kinds as kinds
from tokenizers import Tokenizer

FOLDER = Path(__file__).parents[1] / "fixtures/tokenizers"
CORPUS = """Hello world. Hello there, what is the weather like in the north this morning?
The user asks a question, and the assistant answers it. The system says how the assistant should speak.
You are a helpful assistant. Say yes or no, and then say why: it's short, and they're waiting.
A tape records each step of the forward pass, so that the backward pass can walk it in reverse.
    for step in range(100):
        loss = model(tokens)  # 12 of 345 rows
Training in little memory means keeping less and computing some things again.
Việt Nam, café, мир, 日本語。
"""


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n"


def cases_for(tokenizer: Tokenizer) -> list[kinds.Json]:
    """Each awkward string once, among words, and then some tokens at random."""
    generator = random.Random(0)
    parts = kinds.AWKWARD + generator.choices(re.findall(r" ?\w+", CORPUS), k=50)
    generator.shuffle(parts)
    texts = ["", " Hi<s> a<|im_end|>b", "a  12", "a <l> b <r> c <lr> zq azq <ns> x<l><r>"]
    texts += ["".join(parts[start : start + 20]) for start in range(0, len(parts), 20)]
    cases = [{"text": text, "tokens": tokenizer.encode(text).ids} for text in texts]
    cases += [{"tokens": generator.choices(range(tokenizer.get_vocab_size() + 9), k=24)} for _ in range(3)]
    return [case | {"decoded": tokenizer.decode(case["tokens"], skip_special_tokens=False)} for case in cases]


def main() -> None:
    bases = {
        "byte_level.json": (kinds.train_byte_level([CORPUS], 448), kinds.byte_level_kinds),
        "byte_fallback.json": (kinds.train_byte_fallback(CORPUS.splitlines(), 448, 100), kinds.byte_fallback_kinds),
    }
    lines = []
    for name, (base, kinds_of) in bases.items():
        if name == "byte_fallback.json":  # The older form of merges.
            base["model"]["merges"] = [" ".join(pair) for pair in base["model"]["merges"]]
        (FOLDER / name).write_text(compact(base))
        for kind, patch in kinds_of(base).items():
            tokenizer = Tokenizer.from_str(json.dumps(kinds.patched(base, patch)))
            lines.append(compact({"kind": kind, "base": name, "patch": patch, "cases": cases_for(tokenizer)}))
    (FOLDER / "kinds.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
