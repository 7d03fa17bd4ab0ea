"""Checks halftape's tokenizer against `tokenizers`, for each kind of file. It downloads two real tokenizers.

./run build && pip install tokenizers
python tests/interop/tokenizers_check.py [--strings 1000000] [KIND...]

Times are CPU time on one thread. The reference encodes in batches and without offsets, which is its fastest way.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import unicodedata
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests/reference"))
import tokenizer_kinds as kinds  # noqa: E402

BATCH = 100_000


@dataclass
class Driver:
    """Runs halftape_tokenize on the tokenizer.json in `folder`."""

    program: Path
    folder: Path
    seconds: float = 0

    def run(self, action: str, data: bytes) -> bytes:
        tokenizer, source, result = (self.folder / name for name in ("tokenizer.json", "in", "out"))
        source.write_bytes(data)
        self.seconds = float(subprocess.check_output([self.program, tokenizer, action, source, result]).split()[1])
        return result.read_bytes()

    def answers(self, action: str, records: list[bytes]) -> list[bytes]:
        data = self.run(action, b"".join(len(record).to_bytes(8, sys.byteorder) + record for record in records))
        answers, end = [], 0
        while end < len(data):
            begin = end + 8
            end = begin + int.from_bytes(data[end:begin], sys.byteorder)
            answers.append(data[begin:end])
        return answers


def packed(tokens: list[int]) -> bytes:
    return array("q", tokens).tobytes()


def require_equal(claim: str, inputs: list, ours: list[bytes], theirs: list[bytes]) -> None:
    for given, our, their in zip(inputs, ours, theirs, strict=True):
        if our != their:
            sys.exit(f"FAILED: {claim} of {ascii(given):.500}")


def shared_characters() -> list[str]:
    """The code points that Unicode 3.2 had, which the versions of Unicode on both sides agree about, and emoji."""
    old = (chr(code) for code in range(0x20000) if unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs", "Co"))
    return [c for c in old if "CJK" not in unicodedata.name(c, "") or ord(c) % 16 == 0] + list("🙂🎉🧪\U0001fb00")


def all_kinds(texts: list[str]) -> Iterator[tuple[str, str]]:
    """The two real files, and the other kinds around GPT-2's vocabulary or one trained here."""
    gpt2 = Path(hf_hub_download("openai-community/gpt2", "tokenizer.json")).read_text()
    yield "gpt2", gpt2
    yield "smollm2", Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")).read_text()
    for name, patch in kinds.byte_level_kinds(json.loads(gpt2)).items():
        if name not in ("gpt2", "smollm2"):
            yield name, json.dumps(kinds.patched(json.loads(gpt2), patch))
    trained = kinds.train_byte_fallback(texts, size=8000, alphabet=120)
    for name, patch in kinds.byte_fallback_kinds(trained).items():
        yield name, json.dumps(kinds.patched(trained, patch))


def check_encoding(reference: Tokenizer, driver: Driver, texts: list[str]) -> tuple[list[list[int]], float, float]:
    """The tokens, our seconds and the reference's."""
    start = time.process_time()
    encodings = reference.encode_batch_fast(texts)
    seconds = time.process_time() - start
    rows = [encoding.ids for encoding in encodings]
    ours = driver.answers("encode", [text.encode() for text in texts])
    require_equal("encode", texts, ours, [packed(row) for row in rows])
    return rows, driver.seconds, seconds


def check_decoding(reference: Tokenizer, driver: Driver, rows: list[list[int]]) -> None:
    records = [packed(row) for row in rows]
    # By id, since the reference's own skipping misses a special token that its normaliser respells.
    special = {number for number, token in reference.get_added_tokens_decoder().items() if token.special}
    text_rows = [[token for token in row if token not in special] for row in rows]
    for kept, actions in (rows, ["decode"]), (text_rows, ["decode-text", "stream"]):
        theirs = [text.encode() for text in reference.decode_batch(kept, skip_special_tokens=False)]
        for action in actions:
            require_equal(action, rows, driver.answers(action, records), theirs)


def check_kind(reference: Tokenizer, driver: Driver, prose: str, strings: int) -> str:
    generator = random.Random(0)
    words, characters = re.findall(r" ?\S+", prose), shared_characters()
    ours, theirs = 0.0, 0.0
    for done in range(0, strings, BATCH):
        texts = [kinds.random_text(generator, words, characters) for _ in range(min(BATCH, strings - done))]
        rows, our_seconds, their_seconds = check_encoding(reference, driver, texts)
        ours, theirs = ours + our_seconds, theirs + their_seconds
        # A tenth are decoded, both as they are and shuffled, which breaks characters.
        rows = rows[::10]
        check_decoding(reference, driver, rows + [generator.sample(row, len(row)) for row in rows])

    whole = "".join(texts[:30_000]).replace("\r", "").lstrip("\ufeff")
    require_equal("encode_file", [whole], [driver.run("file", whole.encode())], [packed(reference.encode(whole).ids)])
    _, our_prose, their_prose = check_encoding(reference, driver, [prose])
    megabytes = len(prose.encode()) / 1e6
    return (
        f"{strings} strings in {ours:.1f} s against {theirs:.1f} s; "
        f"prose at {megabytes / our_prose:.1f} MB/s against {megabytes / their_prose:.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("kinds", nargs="*")
    parser.add_argument("--strings", type=int, default=1_000_000)
    parser.add_argument("--driver", type=Path, default=ROOT / "build/bin/halftape_tokenize")
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    prose = "".join(topics.values())  # Python's own reference manual.
    with tempfile.TemporaryDirectory() as folder:
        driver = Driver(options.driver, Path(folder))
        for name, text in all_kinds(prose.splitlines()):
            if name in options.kinds or not options.kinds:
                (driver.folder / "tokenizer.json").write_text(text)
                reference = Tokenizer.from_file(str(driver.folder / "tokenizer.json"))
                print(f"ok: {name}: {check_kind(reference, driver, prose, options.strings)}", flush=True)


if __name__ == "__main__":
    main()
