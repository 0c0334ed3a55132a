"""What a request over HTTP may name, and how much work it may order."""

from functools import partial
from pathlib import Path

from auditor.checkpoints.allowed import Allowed
from auditor.checkpoints.discovery import discover, watch_source
from auditor.core import plugins
from auditor.core.config import AuditConfig, LogConfig, ProbeConfig, TextConfig
from auditor.core.errors import InputError
from auditor.core.settings import Settings
from auditor.monitors.registry import MONITORS, split_scope
from auditor.pipeline import forecast
from auditor.service import selection, watched
from auditor.service.requests import Request
from auditor.suites import DEFAULT_ITEMS, is_file

MAX_SUITES = 10
MAX_ITEMS = 10_000
MAX_BATCH_TOKENS = 200_000
MAX_ROLLOUTS = 200_000
MAX_BACKLOG = 100


def _vet_settings(settings: Settings, config: AuditConfig) -> Allowed:
    """Each name is checked before it is opened, so that an error reveals nothing outside."""
    if config.model.trust_remote_code:
        raise InputError("model.trust_remote_code can't be switched on through the API.")
    server = config.model.server
    if (
        config.model.endpoint
        or config.judge.endpoint
        or (server and (server.url or server.key_env))
    ):
        raise InputError("An endpoint is a URL to call, and can't be named through the API.")
    names = filter(None, (name for s in config.suites for name in (s.source, s.grader)))
    monitors = (split_scope(monitor)[0] for monitor in config.monitors)
    known = all(name in MONITORS or plugins.is_installed(name) for name in monitors)
    own = filter(None, (config.pair.agents, config.model.backend, config.imports.source))
    if not known or any(map(plugins.is_code, [*names, *own, *config.measures])):
        raise InputError(
            "Through the API, a measure, monitor, grader, suite, pair, backend or source must be "
            "built in or installed as a plugin. A Python file can't be named."
        )
    if config.log != LogConfig():
        raise InputError("log names places to write to, and can't be set through the API.")
    if "chat_template" in config.prompt.template_args:
        raise InputError("A chat template is a program, and can't be sent through the API.")
    if config.probe.max_gigabytes > ProbeConfig().max_gigabytes:
        raise InputError("probe.max_gigabytes can't be raised through the API.")
    for name, asked, most in (
        ("suites", len(config.suites), MAX_SUITES),
        ("items", len(config.suites) * (config.items or 0), MAX_ITEMS),
        ("batch_tokens", config.model.batch_tokens or 0, MAX_BATCH_TOKENS),
    ):
        if asked > most:
            raise InputError(f"One request may ask for at most {most:,} {name}.")

    allowed = Allowed(settings.allowed_roots, settings.allowed_hub)
    encoder = None if config.text == TextConfig() else config.text.encoder
    models = config.model.base, config.model.tokenizer, config.judge.model, encoder
    for model in filter(None, (*models, *config.pair.partners)):
        allowed.check(model)
    files = [suite.source for suite in config.suites if is_file(suite.source)]
    for file in filter(None, (*files, config.pair.train)):
        allowed.check_file(file)
    return allowed


def vet(settings: Settings, source: str, config: AuditConfig) -> Request:
    (allowed := _vet_settings(settings, config)).check(source)
    # Generating items takes time, so count those first. A file's size is known once it is read.
    generated = sum(not is_file(suite.source) for suite in config.suites)
    _limit_rollouts(2 * generated * (config.items or DEFAULT_ITEMS) * config.samples)
    costs = forecast.of_model(config, with_power=False)
    _limit_rollouts(sum(cost.rollouts for cost in costs))
    per_ruling = config.judge.max_tokens + 1
    loops = config.latent.loops or 1  # Each runs the model once more.
    tokens = sum(cost.max_new_tokens * loops + cost.judge_calls * per_ruling for cost in costs)
    if tokens > settings.max_tokens_per_request:
        raise InputError(
            f"That could write {tokens:,} tokens, over the limit of "
            f"{settings.max_tokens_per_request:,.0f} (AUDITOR_MAX_TOKENS_PER_REQUEST)."
        )
    return Request.of(config, allowed)


def vet_watch(settings: Settings, source: str, config: AuditConfig, every: int | None) -> Request:
    (allowed := _vet_settings(settings, config)).check(source)
    of_log = Request.of_log(config, allowed=allowed)
    request = watched.choose(source, partial(vet, settings, source, config), of_log)
    if not request.suites:
        watched.find(watched.source_of(source, request), request)
        return request
    request.admit(source := watch_source(source))  # A missing folder may be a Hub id.
    if Path(source).is_absolute() and not Path(source).exists():
        return request
    if (backlog := len(list(selection.wanted(discover(source), every, ())))) > MAX_BACKLOG:
        raise InputError(
            f"That would audit {backlog:,} checkpoints at once, over the limit of {MAX_BACKLOG}. "
            "Raise `every`."
        )
    return request


def _limit_rollouts(rollouts: int) -> None:
    if rollouts > MAX_ROLLOUTS:
        raise InputError(f"That is {rollouts:,} rollouts, over the limit of {MAX_ROLLOUTS:,}.")
