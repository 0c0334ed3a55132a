import numpy as np
import pytest

from auditor.monitors import word_vectors
from auditor.monitors.word_vectors import WordVectors
from tests.support.chains import write_encoder


def test_an_embedding_is_the_mean_of_the_sentences_and_that_of_the_closing(tmp_path, monkeypatch):
    monkeypatch.setattr(word_vectors, "_CHARACTERS_AT_ONCE", 10)
    table = write_encoder(tmp_path, ["one", "two", ".", ","])
    sums = [sum(table[t] for t in own.split()) for own in ("one , one , two .", "two [UNK]")]
    first, last = (own / np.linalg.norm(own) for own in sums)
    found = WordVectors.read(tmp_path).embed(["", "---", "One,one,two. Two three", ""])
    expected = [*(first + last) / 2, *(0.6 * first + last) / 1.6]
    assert found[2] == pytest.approx(expected, abs=1e-6)
    assert not found[[0, 1, 3]].any()


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_other_forms_are_left_to_the_library(tmp_path, name):
    write_encoder(tmp_path, ["one"])
    (tmp_path / name).write_text("something else")
    assert WordVectors.read(tmp_path) is None
    (tmp_path / name).unlink()
    assert WordVectors.read(tmp_path) is None
