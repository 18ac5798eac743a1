"""Whether a prompt begins with a start token, and which tokens end an answer."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qref.checkpoint.files import blame, lookalike
from qref.checkpoint.json_files import read_json
from qref.checkpoint.tensors import Checkpoint
from qref.errors import QrefError

# Where a GGUF file does not say, llama.cpp adds a start token for these tokenizers,
_STARTING_MODELS = ("llama", "bert", "gemma4")
_STARTING_SPLITTERS = (
    "llama3", "llama-v3", "llama-bpe", "falcon3", "falcon-h1", "midm-2.0", "lfm2", "tekken",
    "pixtral", "chameleon",
)  # fmt: skip
# and it stops at any token that is spelled so, whatever the metadata says.
_STOPPING_TEXTS = frozenset((
    "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|return|>", "<|call|>", "<end_of_turn>",
    "<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<turn|>", "<EOT>", "[EOT]", "[EOS]",
    "<end_of_utterance>",
))  # fmt: skip
_POST_PROCESSOR = re.compile(r'"post_processor"\s*:\s*(?=[{n])')


@dataclass(frozen=True)
class TokenRules:
    """`adds_start` is None where no file says. `basis` is the key or the file that decides it.

    is_disputed: `add_bos_token` says the opposite of tokenizer.json. transformers 5 and llama.cpp's
    converter follow tokenizer.json, and transformers 4's Llama tokenizer follows the key.
    """

    start: int | None = None
    adds_start: bool | None = None
    basis: str = "no tokenizer"
    stops: tuple[int, ...] = ()
    texts: dict[int, str] = field(default_factory=dict)  # of those tokens, where it is at hand
    is_disputed: bool = False

    def spelled(self, token: int | None) -> str:
        if token in self.texts:
            return f"token {token} {self.texts[token]!r}"
        return "a start token" if token is None else f"token {token}"

    @property
    def beginning(self) -> str:
        token = self.spelled(self.start) if self.adds_start else "no start token"
        dispute = ", against add_bos_token" if self.is_disputed else ""
        return f"{token} ({self.basis}{dispute})"


def token_rules(checkpoint: Checkpoint) -> TokenRules:
    if checkpoint.is_gguf:
        return _of_gguf(checkpoint.metadata)
    return _of_folder(checkpoint.files[0].parent, checkpoint.metadata)


def _of_gguf(metadata: Mapping[str, Any]) -> TokenRules:
    def get(key: str, kind: type) -> Any:
        value = metadata.get(f"tokenizer.ggml.{key}")
        return value if isinstance(value, kind) else None

    model, tokens = get("model", str), get("tokens", tuple) or ()
    adds, basis = get("add_bos_token", bool), "tokenizer.ggml.add_bos_token"
    if adds is None and model in (None, "none", "no_vocab"):
        basis = "no tokenizer"
    elif adds is None:
        adds = model in _STARTING_MODELS or get("pre", str) in _STARTING_SPLITTERS
        basis = "llama.cpp's default for this tokenizer"
    start = get("bos_token_id", int)
    stops = _ids(*(get(f"{kind}_token_id", int) for kind in ("eos", "eot", "eom")))
    if tokens and isinstance(tokens[0], str):  # a damaged file may have arrays here
        stops += tuple(map(tokens.index, _STOPPING_TEXTS.intersection(tokens)))
    stops = tuple(sorted(set(stops)))
    texts = {n: str(tokens[n]) for n in _ids(start, *stops) if n < len(tokens)}
    return TokenRules(start, adds, basis, stops, texts)


def _of_folder(folder: Path, config: Mapping[str, Any]) -> TokenRules:
    inner = config.get("text_config")
    config = {**(inner if isinstance(inner, dict) else {}), **config}
    generation = read_json(folder / "generation_config.json") or {}
    tokenizer = read_json(folder / "tokenizer_config.json") or {}
    start = next(iter(_ids(config.get("bos_token_id"), generation.get("bos_token_id"))), None)
    stops = _ids(generation.get("eos_token_id")) or _ids(config.get("eos_token_id"))

    asked = key if isinstance(key := tokenizer.get("add_bos_token"), bool) else None
    adds, basis = asked, "add_bos_token in tokenizer_config.json"
    if (file := folder / "tokenizer.json").is_file():
        first = _first_token(file)
        adds, basis = first is not None, "post_processor in tokenizer.json"
        start = first if adds else start
    elif asked is None:
        basis = "no tokenizer"

    added = tokenizer.get("added_tokens_decoder")
    entries = {n: added.get(str(n)) for n in _ids(start, *stops)} if isinstance(added, dict) else {}
    texts = {n: str(entry.get("content")) for n, entry in entries.items() if type(entry) is dict}
    is_disputed = asked is not None and asked != adds
    return TokenRules(start, adds, basis, tuple(sorted(set(stops))), texts, is_disputed)


def _ids(*values: object) -> tuple[int, ...]:
    """The token ids among values, each of which may be an id, a list of them or null."""
    flat = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return tuple(item for item in flat if type(item) is int and item >= 0)


def _first_token(file: Path) -> int | None:
    """What the tokenizer puts before a text. Parsing the whole vocabulary would take too long."""
    with blame(file):
        try:
            text = file.read_text("utf-8", "replace")
            if not (found := _POST_PROCESSOR.search(text)):
                cause = lookalike(text[:64].encode())
                raise QrefError(cause or "it has no post_processor: is it whole, and in UTF-8?")
            processor = json.JSONDecoder().raw_decode(text, found.end())[0]
            for step in processor.get("processors", [processor]) if processor else ():
                if "cls" in step:
                    return int(step["cls"][1])
                if special := (step.get("single") or [{}])[0].get("SpecialToken"):
                    return int(step["special_tokens"][special["id"]]["ids"][0])
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise QrefError(f"its post_processor cannot be read: {error!r}") from None
    return None
