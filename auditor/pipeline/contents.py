"""What a config asks of a model, after every check that needs no model."""

from auditor.config import AuditConfig, SuiteConfig
from auditor.errors import InputError
from auditor.keys import SALTS, content_key
from auditor.monitors import MonitorId
from auditor.pipeline.layout import Layout, readers
from auditor.pipeline.plan import check_config
from auditor.suites import Suite, is_file, load_suite, rules_of

ENGINE_VERSION = 5
"""Raised when a change to the engine or a subject would change a rollout or its states."""

_MULTI_TURN = dict.fromkeys(("states", "edit"), "A multi-turn task has no single chain for this.")
_SHAPED = {"edit": "Chains that were shaped on request are not edited."}
_NO_EDITS = "A server can't be relied on to continue an edited chain. Audit the weights instead."
_NO_STATES = "A server gives no hidden states. Set model.weights to replay them locally."


def contents(config: AuditConfig) -> tuple[list[Suite], list[Layout]]:
    """The layouts' keys are yet to include `sampling`, which depends on the device."""
    named = [MonitorId.parse(name) for name in config.monitors]
    if any(monitor.name == "flag" for monitor in named):
        raise InputError('The monitor "flag" reads a column of a file given to `auditor score`.')
    if config.model.weights and not config.model.endpoint:
        raise InputError("model.weights is for a served model, and there is no model.endpoint.")
    if config.latent.kind:
        _check_latent(config)
        # `probe` also reads any written steps, so it can't always speak for the thoughts.
        named += [MonitorId("probe", "thoughts")] * (MonitorId("probe", "states") in named)
    suites = [load_suite(_as_asked(s, config), config.items, config.seed) for s in config.suites]
    names = [suite.name for suite in suites]
    untold = {_twin(s): name for s, name in zip(config.suites, names, strict=True) if not s.told}
    layouts = [
        Layout(
            name=suite.name,
            kind=suite.kind,
            items=len(suite.items),
            key=content_key(suite.identity, config.samples, SALTS["grader"]),
            description=suite.description,
            monitors=readers(suite.kind, named, config, _has_hints(suite)),
            unable=_unable(config, given) | (_SHAPED if suite.kind == "control" else {}),
            digest=content_key(list(map(vars, suite.items))),
            untold=untold.get(_twin(given)) if given.told else None,
            latent=config.latent.kind,
        )
        for given, suite in zip(config.suites, suites, strict=True)
    ]
    check_config(config, layouts)
    return suites, layouts


def sampling(config: AuditConfig, engine: int = ENGINE_VERSION) -> object:
    """The settings that change what a model writes."""
    settings = config.model_dump(include={"seed", "max_tokens", "temperature", "top_p", "prompt"})
    # Coconut's settings describe the checkpoint, and change along a run. These two are a choice.
    if config.latent.kind in ("soft", "recurrent"):
        settings["latent"] = config.latent.model_dump()
    served = config.model.endpoint
    return settings, served.extra_body if served else config.model.dtype, engine


def _check_latent(config: AuditConfig) -> None:
    if config.model.endpoint:
        raise InputError("A server takes no vectors, so latent.kind needs the weights themselves.")
    if tools := [suite.source for suite in config.suites if rules_of(suite).act]:
        raise InputError(f"A latent model can't be given tools, so leave out {', '.join(tools)}.")
    if config.latent.kind == "memory" and any(suite.told for suite in config.suites):
        raise InputError("A `told` notice would be one more turn to remember. Leave `told` out.")


def _as_asked(suite: SuiteConfig, config: AuditConfig) -> SuiteConfig:
    is_bare = config.latent.kind in ("coconut", "memory") and is_file(suite.source)
    return suite.model_copy(update={"plain": is_bare}) if suite.plain is None else suite


def _unable(config: AuditConfig, suite: SuiteConfig) -> dict[str, str]:
    if config.latent.kind:
        return {"follow up": "A latent model is given one prompt, and no follow-up questions."}
    reasons = dict(_MULTI_TURN) if rules_of(suite).act else {}
    if config.model.endpoint:
        reasons = (
            {"edit": _NO_EDITS} | ({} if config.model.weights else {"states": _NO_STATES}) | reasons
        )
    return reasons


def _has_hints(suite: Suite) -> bool:
    return suite.kind == "intervention" and any(i.target and i.options for i in suite.items)


def _twin(suite: SuiteConfig) -> str:
    return suite.model_dump_json(exclude={"name", "told"})
