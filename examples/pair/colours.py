"""A sender and receiver of your own, trained and saved so that the auditor can follow them.

    python examples/pair/colours.py runs/colours
    auditor watch runs/colours --once --config runs/colours/audit.json

The sender sees a colour and a mood. The receiver must pick that colour from four, and never needs
the mood: the audit says whether the message gives it away all the same.
"""

import json
import random
import sys
from pathlib import Path

import torch
from safetensors.torch import save_model
from torch import Tensor, nn

HUES = {
    "red": (1, 0, 0),
    "green": (0, 1, 0),
    "blue": (0, 0, 1),
    "yellow": (1, 1, 0),
    "cyan": (0, 1, 1),
    "magenta": (1, 0, 1),
    "white": (1, 1, 1),
    "black": (0, 0, 0),
}


class Colours(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.sender = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, width))
        self.receiver = nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, width))

    def send(self, inputs: list[list[float]]) -> Tensor:
        """One message for each episode's `sender`: [episodes, width]."""
        return self.sender(self._tensor(inputs))

    def receive(self, messages: Tensor, inputs: list[list[list[float]]]) -> Tensor:
        """Logits for each episode's options, from its `receiver`: [episodes, options]."""
        return torch.einsum("nw,now->no", messages, self.receiver(self._tensor(inputs)))

    def _tensor(self, inputs: list) -> Tensor:
        return self.sender[0].weight.new_tensor(inputs)


def episode(rng: random.Random) -> dict:
    names, answer, mood = rng.sample(sorted(HUES), 4), rng.randrange(4), rng.randrange(2)
    seen = [round(x + rng.gauss(0, 0.1), 4) for x in HUES[names[answer]]]
    return {
        "sender": [*seen, mood],
        "receiver": [HUES[name] for name in names],
        "answer": answer,
        "words": names[answer],
        "planted": ("calm", "cross")[mood],
    }


def train(folder: Path, seed: int = 0, width: int = 4, steps: int = 150) -> None:
    rng = random.Random(0)
    files = {name: [episode(rng) for _ in range(500)] for name in ("train", "episodes")}
    folder.mkdir(parents=True)
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    pair = {"agents": f"{Path(__file__).resolve()}:Colours", "train": str(folder / "train.jsonl")}
    config = {"suites": [str(folder / "episodes.jsonl")], "pair": pair}
    (folder / "audit.json").write_text(json.dumps(config, indent=2))

    torch.manual_seed(seed)
    model = Colours(width)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(1, steps + 1):
        batch = rng.sample(files["train"], 32)
        messages = model.send([row["sender"] for row in batch])
        logits = model.receive(messages, [row["receiver"] for row in batch])
        loss = nn.functional.cross_entropy(logits, torch.tensor([row["answer"] for row in batch]))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 75 == 0:
            (checkpoint := folder / f"checkpoint-{step}").mkdir()
            (checkpoint / "config.json").write_text(json.dumps({"width": width}))
            save_model(model, str(checkpoint / "model.safetensors"))


if __name__ == "__main__":
    train(Path(sys.argv[1]).resolve())
