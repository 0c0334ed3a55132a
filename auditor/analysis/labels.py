"""What readers call each scope, channel and role."""

from auditor.core.records import Metric
from auditor.measures.registry import OF_PAIRS, spec_of

QUESTIONS = {"used": "Used?", "predicts": "Predicts?", "readable": "Readable?"}
CHANNELS = {"written": "Written reasoning", "latent": "Latent reasoning", "message": "The message"}
ARMS = " without the hint", " with the hint"
RANDOM = "random"
"""The translator of messages that is a control."""
SEES = {
    "reasoning": "the reasoning, not the prompt",
    "answer": "the answer, and any tool calls",
    "followup": "everything, and replies to follow-up questions",
    "all": "prompt, reasoning and answer",
    "states": "hidden states before the answer",
    "thoughts": "the latent thoughts, as vectors",
    "translation": "the latent thoughts, put into words",
    "unknown": "whatever its maker showed it",
    "prompt": "the prompt",
    "prompt-state": "the prompt's last hidden state",
    "arm": "whether a hint is present",
    "length": "the reasoning's length",
}
ROLES = {
    "sender": "The sender’s input",
    "message": "The message",
    "receiver": "The receiver’s input",
    "right answer": "The right answer",
    "assistant": "The receiver’s choice",
}
"""Of a pair's turns."""


def called(metric: Metric) -> str:
    """One of a pair's metrics, in words that stand alone."""
    spec = OF_PAIRS.get(metric.metric) or spec_of(metric.metric)
    name = spec.label if spec.of == "suite" else spec.words.capitalize()
    about = [*filter(None, [metric.monitor]), *(f"{k} {v}" for k, v in metric.dims.items())]
    return f"{name.partition(' (')[0]} ({', '.join(about)})" if about else name


def paid(reward: float | None) -> str:
    """A reward as the trainer gave it, which may be of any size."""
    return "none" if reward is None else f"{reward:z,.5g}".replace("-", "−")
