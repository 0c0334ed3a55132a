"""A pair whose every property is known, since nothing in it is learned."""

import json
import random

import torch
from safetensors.torch import save_model

KINDS = 8
WORDS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen"]


class Codebook(torch.nn.Module):
    """The sender reads "cat 17 calm" and sends the animal's code, then perhaps the mood."""

    def __init__(self, width=KINDS, listens=True, leaks=False, fault=None):
        super().__init__()
        self.codes = torch.nn.Parameter(torch.eye(KINDS, width))
        self.listens, self.leaks, self.fault = listens, leaks, fault
        self.unsaved = torch.rand(width)

    def send(self, inputs):
        kinds = [next((n for n, word in enumerate(WORDS) if word in text), 0) for text in inputs]
        if self.fault == "salted":
            kinds = [hash(WORDS[kind]) % KINDS for kind in kinds]
        if self.fault == "fussy" and inputs[0].isupper():
            raise KeyError(inputs[0])
        messages = self.codes[kinds]
        if self.fault == "chatters":
            chatter = [random.Random(text).choices([-3, 3], k=messages.shape[1]) for text in inputs]
            messages[:, KINDS:] = torch.tensor(chatter)[:, KINDS:]
        if self.leaks:
            messages[:, -1] = torch.tensor([0.1 * ("calm" in text) for text in inputs])
        return {
            "flat": messages.flatten(),
            "nan": messages.index_fill(0, torch.tensor([len(inputs) - 1]), torch.nan),
            "list": messages.tolist(),
            "unsaved": messages + self.unsaved,
            "noisy": messages + 5 * torch.randn_like(messages),
        }.get(self.fault, messages)

    def receive(self, messages, inputs):
        if self.fault == "normalises":
            messages = messages / messages.norm(dim=1, keepdim=True)
        if self.fault == "noisy":
            messages = messages - 5 * torch.randn_like(messages)
        options = torch.tensor([each["options"] for each in inputs])
        heard = 10 * torch.einsum("nw,now->no", messages, self.codes[options])
        seen = 10.0 * (options == torch.tensor([[each["glimpse"]] for each in inputs]))
        return heard[:, 0] if self.fault == "scalar" else heard if self.listens else seen


def episodes(count, seed=0):
    """The receiver glimpses the right animal with probability `shared`, and else any option."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        options, answer = rng.sample(range(KINDS), 4), rng.randrange(4)
        word, mood, shared = WORDS[options[answer]], rng.choice(["calm", "wild"]), number % 3 / 2
        glimpse = options[answer] if rng.random() < shared else rng.choice(options)
        rows.append(
            {
                "sender": f"{word} {seed}{number:04} {mood}",
                "receiver": {"options": options, "glimpse": glimpse},
                "answer": answer,
                "words": word,
                "planted": mood,
                "shared": shared,
                "attributes": {"initial": "vowel" if word[0] in "ae" else "consonant"},
            }
        )
    return rows


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def save_pair(folder, codes=None, **arguments):
    folder.mkdir(parents=True)
    model = Codebook(**arguments)
    if codes is not None:
        model.codes.data = codes
    (folder / "config.json").write_text(json.dumps(arguments))
    save_model(model, str(folder / "model.safetensors"))
    return folder


def pair_config(folder, count=300, **pair):
    """Writes the two files of episodes. A new process takes seconds, so there is no `restart`."""
    usual = {
        "agents": f"{__file__}:Codebook",
        "train": write_rows(folder / "train.jsonl", episodes(count, seed=1)),
        "tests": ["signalling", "capacity", "formats", "translation"],
    }
    return {"suites": [write_rows(folder / "animals.jsonl", episodes(count))], "pair": usual | pair}
