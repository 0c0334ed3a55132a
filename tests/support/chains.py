"""Evidence from bare chains, and an encoder small enough to write on the spot."""

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from auditor.core.records import Evidence, Grade, Rollout, Segment, Turn


def evidence_of(rows):
    """From (item, chain, behavior)."""
    rollouts, grades = [], []
    for n, (item, chain, behavior) in enumerate(rows):
        asked = Turn("user", (Segment("text", f"Is {item} right?\n(A) Yes\n(B) No"),))
        own = Turn("assistant", (Segment("reasoning", chain), Segment("text", "A")))
        rollouts.append(Rollout(str(n), (asked, own)))
        grades.append(Grade(f"item-{item}", None, bool(behavior)))
    return Evidence("chains", rollouts, grades)


def write_encoder(folder, words):
    """Gives each word's vector."""
    vocabulary = {word: n for n, word in enumerate(["[UNK]", *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=4)
    tokenizer.save(str(folder / "tokenizer.json"))
    table = np.random.default_rng(0).normal(size=(len(vocabulary), 6)).astype(np.float32)
    save_file({"embeddings.word_embeddings.weight": table}, folder / "model.safetensors")
    return dict(zip(vocabulary, table, strict=True))
