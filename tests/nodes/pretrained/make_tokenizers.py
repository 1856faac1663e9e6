#!/usr/bin/env python3
"""Writes tokenizers.json: small tokenizers of each kind, with the ids and texts that they give."""

import json
import random
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

TEXTS = [
    b"",
    b"  ",
    *map(
        str.encode,
        [
            "The cat's hats weren't on the mat, do not ask; they'LL cost $12,345.60!",
            "  two  spaces\t\ttabs \r\n\r\n lines\u00a0and\u3000others\u180e \u0085 end  ",
            "Éclair ﬁne İstanbul ǅ Straße ΟΔΟΣ e\u0301\u0323 한국어 ① ٣٤",
            "東京で寿司を食べた。Привет, мир! مرحبا नमस्ते ภาษาไทย",
            "👩\u200d👩\u200d👧 🇫🇷 ❤\ufe0f \x00\x07\ufeff\ufffd\U000e0041",
            "<s>the <mask> cat<s> <mask>  [END]  CATNIP catnips catnip. ▁the",
        ],
    ),
    b"cut \xe2\x82 lone \x80\xbf over \xc0\xaf half \xed\xa0\x80 high \xf4\x90 end \xf0\x9f\x98",
]
CORPUS = [
    "the cat sat on the mat and the hats were there, don't they cost 12 345",
    "мир 東京 éclair",
]
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
FRAME = processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 1)])
SPACES = decoders.Sequence(
    [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
)


def trained(model, normalizer, splitter, frame, decoder):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.post_processor, tokenizer.decoder = frame, decoder
    is_bpe = isinstance(model, models.BPE)
    special = ["<unk>", "<s>"]
    if is_bpe and model.byte_fallback:
        special += [f"<0x{byte:02X}>" for byte in range(256)]
    alphabet = pre.ByteLevel.alphabet() if isinstance(decoder, decoders.ByteLevel) else []
    trainer = (trainers.BpeTrainer if is_bpe else trainers.WordPieceTrainer)(
        special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    if is_bpe and model.end_of_word_suffix:
        trainer.end_of_word_suffix = model.end_of_word_suffix
    tokenizer.train_from_iterator(CORPUS, trainer)
    file = json.loads(tokenizer.to_str())
    file["added_tokens"] = file["added_tokens"][:2]  # Bytes are ordinary tokens.
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True, normalized=False)])
    tokenizer.add_tokens([AddedToken("[END]", rstrip=True, normalized=False)])
    tokenizer.add_tokens([AddedToken("catnip", single_word=True)])
    return tokenizer


def kinds():
    def with_bytes():
        return models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True)

    def piece():
        return models.WordPiece(unk_token="<unk>", max_input_chars_per_word=12)

    ends = ("<s>", 1), ("<unk>", 0)
    marks = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
    plain = norm.Sequence([norm.NFKD(), norm.StripAccents(), norm.Lowercase(), norm.Strip()])
    return {
        "word pieces": trained(
            piece(),
            norm.BertNormalizer(),
            pre.BertPreTokenizer(),
            processors.BertProcessing(*ends),
            decoders.WordPiece(),
        ),
        "bytes": trained(
            models.BPE(),
            None,
            pre.Sequence([pre.Digits(True), pre.ByteLevel()]),
            processors.RobertaProcessing(*ends),
            decoders.ByteLevel(),
        ),
        "bytes by a pattern": trained(
            models.BPE(ignore_merges=True),
            norm.NFC(),
            pre.Sequence(
                [pre.Split(Regex(WORDS), "isolated"), pre.ByteLevel(False, use_regex=False)]
            ),
            processors.Sequence([processors.ByteLevel(), FRAME]),
            decoders.ByteLevel(),
        ),
        "byte fallback": trained(with_bytes(), marks, None, FRAME, SPACES),
        "byte fallback by metaspace": trained(
            with_bytes(), None, pre.Metaspace(prepend_scheme="first", split=False), FRAME, SPACES
        ),
        "metaspace": trained(
            models.BPE(unk_token="<unk>"),
            norm.NFKC(),
            pre.Sequence([pre.Punctuation("contiguous"), pre.Metaspace()]),
            None,
            decoders.Metaspace(),
        ),
        "word ends": trained(
            models.BPE(unk_token="<unk>", fuse_unk=True, end_of_word_suffix="</w>"),
            plain,
            pre.Sequence([pre.Whitespace(), pre.Split("a", "merged_with_previous"), pre.Digits()]),
            None,
            None,
        ),
    }


def results(tokenizer):
    texts = [text.decode(errors="replace") for text in TEXTS]
    ids = [tokenizer.encode(text).ids for text in texts]
    jumbles = [random.choices(range(tokenizer.get_vocab_size()), k=24) for _ in range(3)]
    found = {
        "file": json.loads(tokenizer.to_str()),
        "ids": ids,
        "decoded": [
            [each, tokenizer.decode(each), tokenizer.decode(each, False)]
            for each in ids[2::2] + jumbles
        ],
    }
    tokenizer.encode_special_tokens = True
    found["plain"] = tokenizer.encode(texts[7], add_special_tokens=False).ids
    tokenizer.encode_special_tokens = False
    tokenizer.enable_truncation(15)
    pairs = [tokenizer.encode(texts[a], texts[b]) for a, b in ((2, 3), (3, 2), (2, 0))]
    return found | {"pairs": [[pair.ids, pair.type_ids] for pair in pairs]}


if __name__ == "__main__":
    random.seed(0)
    everything = {"texts": [list(text) for text in TEXTS]}
    everything["kinds"] = {name: results(tokenizer) for name, tokenizer in kinds().items()}
    text = json.dumps(everything, ensure_ascii=False, separators=(",", ":"))
    Path(__file__).with_name("tokenizers.json").write_text(text + "\n", "utf-8")
