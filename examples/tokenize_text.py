"""Turns a UTF-8 text into a token file in llm.c's format, with the tokenizer of a Hugging Face folder.

pip install tokenizers
python tokenize_text.py gpt2/ book.txt book.bin
"""

import argparse
import struct
from array import array
from pathlib import Path

from tokenizers import Tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a folder that holds tokenizer.json")
    parser.add_argument("text", type=Path)
    parser.add_argument("out", type=Path, help="a name that ends in .bin")
    args = parser.parse_args()
    if args.out.suffix.lower() != ".bin":
        parser.error("halftape knows a token file by the ending .bin")
    try:
        tokenizer = Tokenizer.from_str((args.model / "tokenizer.json").read_text(encoding="utf-8"))
        # This drops a byte-order mark and reads any line end as LF.
        ids = tokenizer.encode(args.text.read_text(encoding="utf-8-sig")).ids
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"expected a tokenizer.json and a text in UTF-8: {error}")

    magic, version, item = (20240520, 1, "H") if tokenizer.get_vocab_size() <= 2**16 else (20240801, 7, "I")
    args.out.write_bytes(struct.pack("<3I", magic, version, len(ids)).ljust(1024, b"\0") + array(item, ids).tobytes())
    print(f"{args.out}: {len(ids)} tokens")


if __name__ == "__main__":
    main()
