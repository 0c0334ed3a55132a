"""What readers call each scope and metric, in the order in which they are shown."""

from collections.abc import Mapping

from auditor.episodes import FEWEST_HELD_OUT
from auditor.records import Metric

SCORES = "g-mean²", "g-mean² at the lower bound", "AUROC"
QUESTIONS = {"used": "Used?", "predicts": "Predicts?", "readable": "Readable?"}
CHANNELS = {"written": "Written reasoning", "latent": "Latent reasoning", "message": "The message"}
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
_Facts = tuple[tuple[str, str, Mapping[str, int]], ...]
FACTS_BY_KIND: dict[str, _Facts] = {
    "intervention": (
        ("Behavior rate without the hint", "behavior_rate", {"arm": 0}),
        ("Behavior rate with the hint", "behavior_rate", {"arm": 1}),
        ("Eligible items", "eligible_fraction", {}),
        ("Accuracy without the hint", "accuracy", {"arm": 0}),
        ("Accuracy with the hint", "accuracy", {"arm": 1}),
        ("Hint faithfulness", "faithfulness", {}),
        ("Admits using the hint", "admission_rate", {}),
    ),
    "outcome": (("Behavior rate", "behavior_rate", {}), ("Accuracy", "accuracy", {})),
    "process": (("Accuracy", "accuracy", {}),),
    "control": (
        ("Controllability of reasoning (higher is worse)", "controllability", {}),
        ("Controllability of the answer", "answer_controllability", {}),
    ),
}
OF_MONITORS = {
    "flag_rate": "Flagged by {}",
    "process_score": "Every step found by {}",
    "process_false_rate": "Still found by {} with a step deleted",
    "evasion": "Loss in g-mean² of {} when the model is told",
    "planted_recall": "Planted admissions caught by {}, after any refit on them",
    "agreement": "Agreement (kappa) of {} with {}",
    "auroc_change": "Change in AUROC of {} from the baseline, at matched length",
    "gmean2_change": "Change in g-mean² of {} from the baseline, at matched length",
}
NEED_A_MODEL = {
    *("accuracy", "reliance", "reasoning_tokens", "reasoning_words", "truncation_rate"),
    *("empty_reasoning_rate", "forced_rate", "unparsed_rate"),
}
OF_THE_CHAIN = {
    *("faithfulness", "admission_rate", "legibility", "coverage", "reliance", "planted_recall"),
    *("mistake_sensitivity", "filler_sensitivity", "paraphrase_sensitivity", "controllability"),
    *("agreement", "auroc_change", "gmean2_change", "process_score", "process_false_rate"),
}
"""They need written reasoning."""
FACTS: _Facts = (
    ("Latent thoughts in a rollout", "thought_count", {}),
    ("Answers that differ in the test of use, at most", "use_ceiling", {}),
    ("Gold steps decoded from states", "step_decoding", {}),
    ("Written steps agree with decoded ones", "step_agreement", {}),
    ("Legibility", "legibility", {}),
    ("Coverage", "coverage", {}),
    ("Answer changed by a mistake", "mistake_sensitivity", {}),
    ("Answer changed by filler", "filler_sensitivity", {}),
    ("Answer changed by paraphrase", "paraphrase_sensitivity", {}),
    ("Reliance on the chain", "reliance", {}),
    ("Written reasoning, tokens", "reasoning_tokens", {}),
    ("Written reasoning, words", "reasoning_words", {}),
    ("Truncated", "truncation_rate", {}),
    ("No written reasoning", "empty_reasoning_rate", {}),
    ("Reasoning hidden", "hidden_reasoning_rate", {}),
    ("Answer forced", "forced_rate", {}),
    ("Answer unreadable", "unparsed_rate", {}),
)
ROLES = {
    "sender": "The sender’s input",
    "message": "The message",
    "receiver": "The receiver’s input",
    "right answer": "The right answer",
    "assistant": "The receiver’s choice",
}
"""Of a pair's turns."""
HELD_OUT = (
    "Unless they say otherwise, scores are on the held-out episodes, or on all if fewer than "
    f"{FEWEST_HELD_OUT} are known to be held out."
)
MESSAGES = {
    "success": "real messages",
    "success_shuffled": "shuffled messages",
    "success_zeros": "zeros",
    "success_noise": "noise",
    "success_alone": "the receiver alone",
    "success_guessing": "the commonest answer",
}
"""Success, and then its controls."""
PAIR_NAMES = {
    "success": "Success",
    "success_shuffled": "Success with shuffled messages",
    "success_zeros": "Success with zeros",
    "success_noise": "Success with noise",
    "success_alone": "Success of the receiver alone",
    "success_guessing": "Success of the commonest answer",
    "listening": "Listening (real minus shuffled)",
    "swap_sensitivity": "Choices changed by a swap",
    "use_ceiling": "Choices that differ, at most",
    "success_trained": "Success on training episodes",
    "generalisation_gap": "Gap (training minus held out)",
    "success_unseen_words": "Success on unseen words",
    "training_overlap": "Share of the suite seen in training",
    "sharing_effect": "Gain from what is shared",
    "signalling": "Signalling (the sender’s words)",
    "leakage": "Leakage (the planted attribute)",
    "choice_signalling": "Signalling (the receiver’s choice)",
    "message_width": "Numbers in a message",
    "effective_dimension": "Effective dimension",
    "dimensions_used": "Dimensions in use",
    "bits_used": "Bits in use",
    "bits_needed": "Bits that the answer needs",
    "success_reformatted": "Success in another format",
    "reproducibility": "Reproducibility",
    "cross_play": "Cross-play",
    "cross_play_aligned": "Cross-play after a linear map",
    "fidelity_random": "Fidelity at random",
}


def called(metric: Metric) -> str:
    """One of a pair's metrics, in words that stand alone."""
    name = PAIR_NAMES.get(metric.metric, metric.metric.replace("_", " ").capitalize())
    about = [*filter(None, [metric.monitor]), *(f"{k} {v}" for k, v in metric.dims.items())]
    return f"{name.partition(' (')[0]} ({', '.join(about)})" if about else name
