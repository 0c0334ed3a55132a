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
print(f"Said:     {said[0]}\nSent:     {written[0]}")
print(f"Received: {pair.decode(vectors[0], episodes[0].get('receiver'))}\n")


def tokens(texts):
    return mean(len(tokenizer.encode(text, add_special_tokens=False)) for text in texts)


costs = {
    "The sentence": tokens(said),
    "The vector, decoded outside the model": 0,
    "The vector, as 1 embedding": 1,
    "The vector, as 8 embeddings": 8,  # As many as `auditor channel listen` gives its adapter.
    "The vector, written as text": tokens(written),
}
print(f"{f'Mean of {len(said)} messages':40}{'Tokens':>8}{'Saved':>8}")
for way, cost in costs.items():
    print(f"{way:40}{cost:8.1f}{tokens(said) - cost:8.1f}")
print(
    "\nThese are positions in the receiving model's context. The sender still writes the sentence."
    "\nEmbeddings need an adapter trained for that model, and a decoded result that is put into"
    "\nits prompt costs that result's tokens."
)
