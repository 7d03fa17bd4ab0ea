"""Each kind of tokenizer.json, dressed around a given vocabulary, and random text to try them on."""

import json
import random
from typing import Any

from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|"
    r"\s+(?!\S)|\s+"
)
QWEN_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
CHAT_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def byte_level(use_regex: bool = True, add_prefix_space: bool = False) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert}


def replace(what: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {"String": what}, "content": content}


def metaspace(scheme: str, splits: bool) -> Json:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": splits}


def in_turn(*steps: Json) -> Json:
    return {"type": "Sequence", "pretokenizers": list(steps)}


def template(base: Json, ends_too: bool = False) -> Json:
    """Puts the first added token before the text, and perhaps after it."""
    token = base["added_tokens"][0]
    name = token["content"]
    special, text = {"SpecialToken": {"id": name, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    return {
        "type": "TemplateProcessing",
        "single": [special, text] + [special] * ends_too,
        "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {name: {"id": name, "ids": [token["id"]], "tokens": [name]}},
    }


def with_flagged_tokens(base: Json) -> list[Json]:
    """The base's added tokens, and one more for each flag."""
    flags = {
        "<l>": ["lstrip"],
        "<r>": ["rstrip", "special"],
        "<lr>": ["lstrip", "rstrip"],
        "<l><r>": [],
        "zq": ["single_word"],
        "<n é>": ["normalized"],
        "<ns>": ["normalized", "special", "rstrip"],
        "\t\t\t\t\t\t\t\t\t\t\t\t\t\v": [],
    }
    added, vocab = list(base["added_tokens"]), base["model"]["vocab"]
    for content, chosen in flags.items():
        next_id = max(len(vocab), *(token["id"] + 1 for token in added))
        all_flags = {flag: flag in chosen for flag in ("single_word", "lstrip", "rstrip", "normalized", "special")}
        added.append({"id": vocab.get(content, next_id), "content": content, **all_flags})
    return added


def byte_level_kinds(base: Json) -> dict[str, Json]:
    """For each kind, a JSON merge patch to a byte-level `base`."""
    return {
        "gpt2": {"pre_tokenizer": byte_level(), "post_processor": byte_level(), "model": {"type": None}},
        "smollm2": {"pre_tokenizer": in_turn({"type": "Digits", "individual_digits": True}, byte_level())},
        "llama3": {
            "pre_tokenizer": in_turn(split(LLAMA3_PATTERN), byte_level(use_regex=False)),
            "post_processor": {"type": "Sequence", "processors": [byte_level(), template(base)]},
            # With merges missing, some tokens can be reached only whole.
            "model": {"ignore_merges": True, "merges": base["model"]["merges"][: -len(base["model"]["merges"]) // 4]},
        },
        "qwen": {
            "normalizer": {"type": "NFC"},
            "pre_tokenizer": in_turn(split(QWEN_PATTERN), byte_level(use_regex=False)),
        },
        "byte_level_flags": {
            "added_tokens": with_flagged_tokens(base),
            "normalizer": {"type": "NFC"},
            "pre_tokenizer": in_turn({"type": "Digits", "individual_digits": False}, byte_level(True, True)),
            "post_processor": template(base, ends_too=True),
        },
        "splits": {
            "pre_tokenizer": in_turn(
                split(r"\d{2}|^[a-c]|[x-z]$", "Removed"),
                split(r"\p{Lu}|(?<=a)\S", "MergedWithNext"),
                split(r"[.,]|\p{Lo}+", "MergedWithPrevious", invert=True),
                split(r"\s", "Contiguous"),
                {"type": "Split", "pattern": {"String": "e."}, "behavior": "MergedWithPrevious", "invert": False},
                byte_level(use_regex=False),
            ),
            "decoder": None,
        },
    }


def byte_fallback_kinds(base: Json) -> dict[str, Json]:
    """The same for a `base` with byte fallback."""
    legacy = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")]}
    return {
        "fallback_legacy": {"normalizer": legacy},
        "fallback_metaspace": {"pre_tokenizer": metaspace("first", splits=False)},
        "fallback_flags": {"normalizer": legacy, "added_tokens": with_flagged_tokens(base)},
        "unknown_token": {
            "pre_tokenizer": metaspace("always", splits=True),
            "decoder": {**metaspace("always", splits=True), "decoders": None},
            "model": {"byte_fallback": False},
        },
    }


def patched(base: object, patch: object) -> Any:  # noqa: ANN401
    """Applies a JSON merge patch, in which null removes a key."""
    if not isinstance(patch, dict):
        return patch
    result = dict(base) if isinstance(base, dict) else {}
    for key, value in patch.items():
        result[key] = patched(result.get(key), value)
        if value is None:
            del result[key]
    return result


def train_byte_level(texts: list[str], size: int) -> Json:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    options = {"special_tokens": CHAT_TOKENS, "initial_alphabet": alphabet, "show_progress": False}
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=size, **options))
    return {**json.loads(tokenizer.to_str()), "decoder": byte_level()}


def train_byte_fallback(texts: list[str], size: int, alphabet: int) -> Json:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("▁*[^▁]+"), "isolated")
    options = {"special_tokens": ["<s>", "</s>", "<unk>", *BYTE_TOKENS], "show_progress": False}
    marked = ["▁" + text.replace(" ", "▁") for text in texts]
    tokenizer.train_from_iterator(marked, trainers.BpeTrainer(vocab_size=size, limit_alphabet=alphabet, **options))
    base = json.loads(tokenizer.to_str())
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    decoders = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]
    return base | {
        "added_tokens": base["added_tokens"][:3],
        "pre_tokenizer": None,
        "post_processor": template(base),
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


AWKWARD = [
    *CHAT_TOKENS,
    *["<s>", "</s>", "<unk>", "<|im_", "<l>", "<r>", "<lr>", "zq", "<n é>", "<n e\u0301>", "<ns>", "<0x41>"],
    *["'s", "'S", "'re", "'LL", "'ſ", "'d", "'", "_", ".", ",", "...", "?!", "e.", "▁", "Ġ", "\t" * 13 + "\v"],
    *[" ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\r", "\t", "\x85", "\xa0", "\u180e", "\u2028", "\u3000"],
    *["1", "12", "12345", "²", "½", "Ⅷ", "٣", "\0", "\x04", "\x1d", "\x7f", "\ufeff", "\ufffd", "\u200d", "Ⓐ"],
    *["é", "e\u0301", "\u0323\u0307", "\u0307\u0323", "\u0344", "\u212b", "\u0958", "\u0f73", "\u09c7\u09be"],
    *["한", "하", "\u1112", "\u1161", "\u11ab", "\u11a7", "Việt", "日本語", "。", "мир", "😀", "👩‍🚀", "\U0010ffff"],
]


def random_text(generator: random.Random, words: list[str], characters: list[str], most_parts: int = 12) -> str:
    """Words, awkward strings and single characters, in any order."""
    sources = generator.choices([words, AWKWARD, characters], [5, 4, 1], k=generator.randint(0, most_parts))
    return "".join(generator.choice(source) for source in sources)
