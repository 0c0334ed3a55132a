"""An agent names a function to another with a vector in place of a sentence. What does it save?

auditor channel train -o my-pair
python examples/send_a_vector.py my-pair
"""

import argparse
import json
from pathlib import Path
from statistics import mean

from transformers import AutoTokenizer

import auditor

parser = argparse.ArgumentParser(description="Counts the tokens that a vector saves.")
parser.add_argument("pair", type=Path, help="a folder that `auditor channel train` wrote")
parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
arguments = parser.parse_args()

pair = auditor.load_pair(arguments.pair)
tokenizer = AutoTokenizer.from_pretrained(arguments.tokenizer)
with (arguments.pair / "episodes.jsonl").open(encoding="utf-8") as file:
    episodes = [json.loads(line) for line in file][:200]

# The sending agent encodes what it would have said, and the receiving one decodes it.
said = [episode["sender"] for episode in episodes]
vectors = [pair.encode(text) for text in said]
written = [" ".join(f"{number:.2f}" for number in vector) for vector in vectors]
received = [pair.decode(v, e.get("receiver")) for v, e in zip(vectors, episodes, strict=True)]
print(f"Said:     {said[0]}\nSent:     {written[0]}\nReceived: {received[0]}\n")


def meant(episode):
    """The right candidate; or in the other games, the route or the record."""
    if "receiver" not in episode:
        return episode.get("words") or episode["attributes"]
    answer = episode["answer"]
    return episode["receiver"][answer[0] if isinstance(answer, list) else answer]


def tokens(texts):
    return mean(len(tokenizer.encode(str(text), add_special_tokens=False)) for text in texts)


costs = {
    "The sentence": tokens(said),
    "A vector, decoded and acted on by code": 0,
    "A vector, decoded into the prompt": tokens(received),
    "A vector, through an adapter": 8,  # The embeddings that `auditor channel listen` makes.
    "A vector, written as text": tokens(written),
}
if all("words" in episode for episode in episodes):
    costs["No vector, but a terse phrase"] = tokens(episode["words"] for episode in episodes)
print(f"{f'Mean of {len(said)} messages':40}{'Tokens':>8}{'Saved':>8}")
for way, cost in costs.items():
    print(f"{way:40}{cost:8.1f}{tokens(said) - cost:8.1f}")
right = sum(got == meant(episode) for got, episode in zip(received, episodes, strict=True))
print(
    f"\n{right} of {len(said)} messages were decoded rightly. An adapter has its own error rate."
    "\nThese are positions in the receiving model's context. The sender still writes the sentence."
)
