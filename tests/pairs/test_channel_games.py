"""The reference games: their data, their agents, their exports and their commands."""

import json
import math
import os
import random
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from functools import cache
from itertools import chain, product
from pathlib import Path
from typing import get_args

import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy.stats import chisquare

import auditor
from auditor.core.errors import InputError
from auditor.pairs.episode_files import read_episodes, read_training
from auditor.pairs.games import built_in, export, plain_code, vocabulary
from auditor.pairs.games.design import Design
from auditor.pairs.games.game import MAX_WIDTH, Architecture, episodes
from auditor.pairs.games.pair import ReferencePair
from auditor.pairs.games.user_texts import read_game
from auditor.pairs.games.words import words_of
from tests.support import tiny
from tests.support.environment import ROOT

pytestmark = pytest.mark.slow

ARCHITECTURES = get_args(Architecture)
OFFERED = ["def order_accounts(sql)", "s3.photos.remove()", "def verify_events(ram)"]
SAID = "Delete the pictures in the cloud. Written by Chen."
generate = cache(built_in.generate)


def rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def sentences(count):
    """Different, and from a small vocabulary."""
    words = [term.said[0] for term in vocabulary.THINGS]
    return [" ".join(three) for three in random.Random(0).sample([*product(*[words] * 3)], count)]


def vocabulary_of(texts):
    return {word for text in texts for word in words_of(text)}


def trained(folder, name, steps, **design):
    game = generate(name, 0)
    design = {"receiver": None, "fields": game.fields, **design} if game.fields else design
    export.write_trained(folder, Design(game=name, **design), game, steps, 0)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("pair"), "reference", 200)


@pytest.mark.parametrize("name", ["reference", "routing"])
def test_held_out_functions_and_wordings_are_never_trained_on(name):
    game = generate(name, 0)

    def wording(example):
        terms = (*vocabulary.ACTIONS, *vocabulary.THINGS, *vocabulary.PLACES)
        filled = {w for term in terms for w in (*term.said, term.unseen)}
        return tuple(w for w in words_of(example.text) if w not in filled)

    for key in (lambda e: tuple(e.labels["attributes"].values()), wording):
        assert {*map(key, game.trained[::5])}.isdisjoint(map(key, game.held_out[::5]))
    assert {e.meaning for e in game.trained}.isdisjoint(e.meaning for e in game.held_out)
    known = vocabulary_of(e.text for e in game.trained)
    assert 600 < sum(not known.issuperset(words_of(e.text)) for e in game.held_out) < 1400
    assert len({e.text for e in game.held_out}) == 2000


@pytest.mark.parametrize("seed", [0, 1])
def test_no_held_out_task_can_be_routed_by_looking_up_a_trained_one(seed):
    def jobs(examples):
        return {tuple(map(e.labels["attributes"].get, ("action", "things"))) for e in examples}

    game = generate("routing", seed)
    trained, held_out = jobs(game.trained), jobs(game.held_out)
    assert trained.isdisjoint(held_out)
    assert {*chain(*held_out)} <= {*chain(*trained)}
    routes = Counter(example.values[0] for example in game.held_out)
    assert len(routes) == 12
    assert max(routes.values()) < 0.09 * len(game.held_out)


def test_no_word_of_the_senders_points_to_a_candidate():
    game = generate("reference", 0)
    examples = [*game.trained, *game.held_out]
    shared = vocabulary_of(e.text for e in examples) & vocabulary_of(e.candidate for e in examples)
    assert shared <= {"all", "from", "on"}


def test_the_answer_stands_out_by_neither_its_place_nor_its_kind():
    held_out = generate("reference", 0).held_out
    meaning = {example.candidate: example.meaning for example in held_out}
    made = list(episodes(held_out, 4, 1, 0))
    for example, episode in zip(held_out, made, strict=True):
        assert episode["receiver"][episode["answer"]] == example.candidate
        assert len({meaning[text] for text in episode["receiver"]}) == 4
    assert chisquare([*Counter(episode["answer"] for episode in made).values()]).pvalue > 0.01
    offered = Counter(meaning[text] for episode in made for text in episode["receiver"])
    assert chisquare([*offered.values()]).pvalue > 0.01


def test_a_plain_code_recovers_as_many_records_as_its_bits_can_name():
    game = generate("compression", 0)
    assert {e.values for e in game.trained}.isdisjoint(e.values for e in game.held_out)
    counted = [Counter(column) for column in zip(*(e.values for e in game.trained), strict=True)]
    entropy = -sum(n / 8000 * math.log2(n / 8000) for field in counted for n in field.values())
    for width in (1, 5, 16):
        found = plain_code.compare(game, width)
        assert found.entropy_bits == pytest.approx(entropy, abs=0.02)
        expected = min(1, 2 ** (found.message_bits - entropy))
        assert found.plain_code["value"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_message_and_a_choice_do_not_depend_on_the_batch(architecture):
    torch.manual_seed(0)
    pair = ReferencePair(sender=architecture, receiver=architecture).eval()
    texts, lists = ["sort", SAID * 20, "", "🙂", {"a": 1}], [OFFERED[:2], OFFERED, *[["", "x"]] * 3]
    messages = pair.send(texts)
    together = pair.receive(messages, lists)
    for row, (text, offered) in enumerate(zip(texts, lists, strict=True)):
        alone = pair.receive(pair.send([text]), [offered])[0]
        torch.testing.assert_close(together[row, : len(offered)], alone)
        assert together[row, len(offered) :].isneginf().all()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_widest_export_is_under_300_kb(architecture, tmp_path):
    routes = {"route": [f"{n:03}".ljust(200, "🙂") for n in range(100)]}
    for design in (
        {"receiver": architecture},
        {"game": "routing", "receiver": None, "fields": routes},
        {"game": "compression", "receiver": None, "fields": vocabulary.RECORD},
    ):
        export.export(ReferencePair(sender=architecture, width=MAX_WIDTH, **design), tmp_path)
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 300_000


def test_a_trained_pair_picks_held_out_functions(folder):
    pair, played = (
        auditor.load_pair(folder),
        [*episodes(generate("reference", 0).held_out, 4, 1, 0)],
    )
    right = [
        pair.decode(pair.encode(e["sender"]), e["receiver"]) == e["receiver"][e["answer"]]
        for e in played[:100]
    ]
    assert sum(right) > 85


def test_a_vector_may_be_a_language_models_tensor(folder):
    pair = auditor.load_pair(folder)
    assert pair.decode(torch.tensor(pair.encode(SAID)).bfloat16(), OFFERED) == OFFERED[1]


def test_a_new_process_with_another_hash_seed_gives_the_same_outputs(folder):
    code = (
        "import auditor, json, sys; pair = auditor.load_pair(sys.argv[1]);"
        f"sent = pair.encode({SAID!r}); print(json.dumps([sent, pair.decode(sent, {OFFERED})]))"
    )
    env = os.environ | {"PYTHONHASHSEED": "2" if os.getenv("PYTHONHASHSEED") == "1" else "1"}
    printed = subprocess.check_output([sys.executable, "-c", code, folder], env=env, cwd=ROOT)
    assert json.loads(printed) == [auditor.load_pair(folder).encode(SAID), OFFERED[1]]


def test_each_receiver_recovers_a_record_from_a_message_of_the_stated_bits(tmp_path):
    trained(tmp_path, "compression", 300, width=32, bits=plain_code.BITS, receivers=2)
    pair, examples = auditor.load_pair(tmp_path), generate("compression", 0).held_out[:40]
    sent = [pair.encode(example.text) for example in examples]
    assert len({number for message in sent for number in message}) == 2**plain_code.BITS
    for receiver in (0, 1):
        decoded = [pair.decode(message, receiver=receiver) for message in sent]
        assert sum(d == e.labels["attributes"] for d, e in zip(decoded, examples, strict=True)) > 30
    weights = load_file(tmp_path / "model.safetensors")
    assert not torch.equal(*(weights[f"receivers.{n}.layers.0.weight"] for n in (0, 1)))


@pytest.mark.parametrize(
    ("vector", "candidates", "cause"),
    [
        ([0.0] * 7, OFFERED, r"shape \[7\].*8 numbers"),
        ([[0.0] * 8], OFFERED, r"shape \[1, 8\]"),
        ([0.0, 0.0, math.nan, *[0.0] * 5], OFFERED, "NaN at index 2"),
        ([-math.inf] * 8, OFFERED, "infinity"),
        ([1e300] * 8, OFFERED, "too large"),
        ([3e38] * 8, OFFERED, "too large"),
        ("0.1 0.2", OFFERED, "Can't read the vector"),
        ([0.0] * 8, None, "list of candidate texts"),
        ([0.0] * 8, [], "list of candidate texts"),
        ([0.0] * 8, "one text", "list of candidate texts"),
    ],
)
def test_a_bad_message_is_refused_with_its_cause(folder, vector, candidates, cause):
    with pytest.raises(InputError, match=cause):
        auditor.load_pair(folder).decode(vector, candidates)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", None, "config.json: no such file"),
        ("config.json", "{", "Can't read .*config.json"),
        ("config.json", '{"version": 2}', "version 2"),
        ("config.json", '{"model_type": "llama"}', "not a reference pair.*model_type"),
        ("config.json", '{"width": 9}', "doesn't fit config.json.*size mismatch"),
        ("model.safetensors", "cut short", "Can't read .*model.safetensors"),
        ("model.safetensors", math.nan, "sender.features.weight holds NaN"),
    ],
)
def test_a_damaged_folder_is_refused_with_its_cause(folder, name, content, cause):
    file = shutil.copytree(folder, Path("copy")) / name
    file.unlink()
    if isinstance(content, str):
        file.write_text(content)
    elif content:
        weights = load_file(folder / name)
        save_file(weights | {"sender.features.weight": torch.full((2048, 16), content)}, file)
    with pytest.raises(InputError, match=cause):
        auditor.load_pair("copy")


def test_a_users_texts_that_read_alike_are_never_on_both_sides(write):
    texts = sentences(150)
    lines = [*texts, "", *(f"  {text.upper()}!" for text in texts)]
    game = read_game("reference", write("texts.txt", "\r\n".join(lines)), {}, 0, 4)
    assert len(game.held_out) == 30
    assert sorted(e.text for e in (*game.trained, *game.held_out)) == sorted(texts)


def test_a_route_is_one_however_it_is_typed(write):
    typed = ["Café", "cafe\u0301", "café.", "\uff43afé", "C", "C++"]
    lines = [f"{text},{typed[n % 6]}" for n, text in enumerate(sentences(120))]
    game = read_game("routing", write("log.csv", "\n".join(["text,route", *lines])), {}, 0, 4)
    counted = Counter(e.values[0] for e in (*game.trained, *game.held_out))
    assert sorted(counted.values()) == [20, 20, 80]


@pytest.mark.parametrize(("tasks", "warned"), [(5, True), (100, False)])
def test_a_log_that_repeats_its_tasks_with_other_ids_is_warned_of(write, caplog, tasks, warned):
    texts = sentences(tasks) * (100 // tasks)
    lines = [f"{text} #a{n},{n % 2}" for n, text in enumerate(texts)]
    read_game("routing", write("log.csv", "\n".join(["text,route", *lines])), {}, 0, 4)
    assert ("20 of the 20 held-out tasks differ" in caplog.text) == warned


def test_episodes_saved_by_pandas_are_read_as_they_were(write):
    row = {"sender": {"at": (1, 2), "lit": True}, "receiver": ["it's", "b"], "answer": [1, 0]}
    cells = ",".join(f'"{str(cell).replace(chr(34), chr(34) * 2)}"' for cell in row.values())
    file = write("e.csv", f'sender,receiver,answer\n{cells}\n[INFO] up [1],[...],"[0, 0]"')
    first, second = read_episodes(file, {}, None)
    assert [getattr(first, name) for name in row] == json.loads(json.dumps([*row.values()]))
    assert (second.sender, second.receiver) == ("[INFO] up [1]", "[...]")


@pytest.mark.parametrize("cell", ["[ 0.1 -0.2]", "[[1 2]\n [3 4]]", "['a' 'b']", "[np.int64(1)]"])
def test_a_printed_array_is_not_taken_for_text(write, cell):
    with pytest.raises(InputError, match="row 2: sender is an array as NumPy prints it"):
        read_episodes(write("e.csv", f'sender,answer\n"{cell}",0'), {}, None)


def test_a_trained_text_in_another_unicode_form_is_not_held_out(write):
    training = read_training(write("train.csv", "sender\ncafé"), {})
    (episode,) = read_episodes(write("e.csv", "sender,answer\ncafe\u0301,0"), {}, training)
    assert episode.novelty == "trained"


BAD_FILES = {
    "few": ("a.txt", "one\ntwo\n", [], "need 100 different texts, and it has 2"),
    "empty": ("a.txt", "", [], "it has 0"),
    "repeats": ("a.txt", "same\n" * 500, [], "1 among its 500"),
    "huge": ("a.txt", "\n".join(map(str, range(50_001))), [], "limit of 50,000 texts"),
    "candidates": ("a.txt", "\n".join(sentences(100)), ["--candidates", 21], "it has 20"),
    "column": ("a.csv", "body,n\nhello,1\n", [], "--column text=NAME"),
    "no routes": ("a.txt", "a\n", ["--game", "routing"], "has no columns"),
    "blank": ("a.csv", "text,route\na,x\nb,\n", ["--game", "routing"], "row 3: no route"),
    "one route": (
        *("a.csv", "text,route\n" + ",Web\n".join(sentences(100)) + ",web"),
        *(["--game", "routing"], "routes, not 1"),
    ),
    "offered": ("a.csv", "", ["--game", "routing", "--candidates", 4], "nothing is offered"),
    "records": ("a.txt", "", ["--game", "compression"], "Leave out --data"),
    "occupied": ("a.txt", "\n".join(sentences(100)), ["-o", "."], "is not empty"),
}


@pytest.mark.parametrize(("name", "text", "options", "cause"), BAD_FILES.values(), ids=BAD_FILES)
def test_bad_input_is_refused_before_anything_is_written(cli, write, name, text, options, cause):
    outcome = cli("channel", "train", "--data", write(name, text), *options)
    assert outcome.exit_code == 2
    assert cause in outcome.stderr
    assert [path.name for path in Path().iterdir()] == [name]


def test_train_audits_what_it_exports_and_watch_follows_it(ask, cli, write, monkeypatch):
    # These tests take most of an audit's time, and have their own.
    write_episodes = export.write_episodes
    monkeypatch.setattr(export, "write_episodes", lambda *a: write_episodes(*a, tests=[]))
    log = write(
        "log.csv", "task,route\n" + "".join(f"{t},{min(t.split())}\n" for t in sentences(300))
    )
    Path("routing-pair").mkdir()
    options = "--game", "routing", "--data", log, "--column", "text=task", "--receivers", 2
    printed = ask("channel", "train", *options, "--steps", 20, "--checkpoints", 2)
    folder, value = Path("routing-pair-2"), {m["metric"]: m["value"] for m in printed["metrics"]}
    pair, played = auditor.load_pair(folder), rows(folder / "episodes.jsonl")
    right = [
        all(pair.decode(pair.encode(e["sender"]), receiver=n) == e["words"] for n in (0, 1))
        for e in played
    ]
    assert value["success"] == pytest.approx(sum(right) / 60)
    assert value["success"] > value["success_shuffled"] + 0.2
    assert value["training_overlap"] == 0
    assert len(rows(folder / "train.jsonl")) == 240
    assert cli("watch", folder, "--config", folder / "audit.json", "--once").exit_code == 0
    assert {audit["step"] for audit in ask("status")["audits"]} == {10, 20}


def test_a_sweep_reports_and_plots_every_size_and_count(ask, write):
    options = "--dim", 8, "--dim", 1, "--candidates", 2, "--candidates", 16, "--steps", 30
    printed = ask("channel", "sweep", "--data", write("a.txt", "\n".join(sentences(300))), *options)
    found = {(row["dim"], row["candidates"]): row["value"] for row in printed["metrics"]}
    assert found[1, 16] < min(found[8, 16], found[1, 2])
    assert len(found) == 4
    assert "16 candidates" in Path(printed["plot"]).read_text()


def test_the_example_counts_tokens(folder, monkeypatch, capsys):
    tokenizer = tiny.tokenizer()
    tokenizer.save_pretrained("tokenizer")
    lines = [json.dumps({"sender": SAID, "receiver": OFFERED, "answer": n}) for n in (0, 1)]
    (shutil.copytree(folder, Path("pair")) / "episodes.jsonl").write_text("\n".join(lines))
    monkeypatch.setattr(sys, "argv", ["example", "pair", "--tokenizer", "tokenizer"])
    costs = runpy.run_path(ROOT / "examples/send_a_vector.py")["costs"]
    assert costs["The sentence"] == len(tokenizer.tokenize(SAID))
    assert costs["A vector, decoded into the prompt"] == len(tokenizer.tokenize(OFFERED[1]))
    printed = capsys.readouterr().out
    assert f"Received: {OFFERED[1]}" in printed
    assert "1 of 2 messages were decoded rightly" in printed
