"""What a request over HTTP may name, and how much work it may order."""

import os
from functools import partial
from pathlib import Path

from auditor.checkpoints.allowed import Allowed
from auditor.checkpoints.discovery import discover, has_checkpoints, watch_source
from auditor.core import buckets, plugins
from auditor.core.config import AuditConfig, LogConfig, ProbeConfig, TextConfig, local_path
from auditor.core.errors import InputError, unknown
from auditor.core.settings import Settings
from auditor.monitors.registry import MONITORS, split_scope
from auditor.pipeline import forecast
from auditor.service import selection, watched
from auditor.service.requests import Request
from auditor.suites import DEFAULT_ITEMS, is_file
from auditor.tables import SUFFIXES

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
    monitors = [split_scope(monitor)[0] for monitor in config.monitors]
    strangers = [name for name in monitors if not (name in MONITORS or plugins.is_installed(name))]
    if strangers and ".py" not in strangers[0]:
        raise unknown("monitor", strangers[0], [*MONITORS, *plugins.installed()])
    own = filter(None, (config.pair.agents, config.model.backend, config.imports.source))
    if strangers or any(map(plugins.is_code, [*names, *own, *config.measures])):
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
    encoder = None if config.text.encoder == TextConfig().encoder else config.text.encoder
    models = config.model.base, config.model.tokenizer, config.judge.model, encoder
    for model in filter(None, (*models, *config.pair.partners)):
        _admit(allowed, model)
    files = [suite.source for suite in config.suites if is_file(suite.source)]
    for file in filter(None, (*files, config.pair.train)):
        allowed.check_file(file)
    return allowed


def vet(settings: Settings, source: str, config: AuditConfig) -> Request:
    _admit(allowed := _vet_settings(settings, config), source)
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


def vet_watch(
    settings: Settings, source: str, config: AuditConfig, every: int | None, follows: str | None
) -> Request:
    _admit(allowed := _vet_settings(settings, config), source)
    of_model = partial(vet, settings, source, config)
    request = Request.of_log(config, allowed=allowed)
    if follows == "checkpoints" and watched.names_a_log(source):
        raise InputError(f"{source[:200]!r} names rollout logs. Watch it for those.")
    if follows != "logs":
        request = of_model() if follows else watched.choose(source, of_model, request)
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


def refuse_missing(settings: Settings, source: str, advice: str) -> None:
    """A path outside the roots gets the usual refusal, whether or not it exists."""
    allowed = Allowed(settings.allowed_roots, settings.allowed_hub)
    _admit(allowed, source)
    if buckets.is_url(source):
        return
    place = os.path.dirname(source) if watched.is_glob(source) else source  # noqa: PTH120
    is_path = place.startswith(("/", ".", "~")) or watched.names_a_log(source)
    if is_path and _is_missing(allowed, place):
        what = "file" if place == source and Path(place).suffix in SUFFIXES else "folder"
        raise InputError(f"No such {what}: {place[:200]!r}. {advice}")


def refuse_logs(settings: Settings, source: str, advice: str) -> None:
    """A watch for checkpoints would wait on a folder of logs, with nothing to show for it."""
    _admit(allowed := Allowed(settings.allowed_roots, settings.allowed_hub), source)
    if buckets.is_url(source) or not (folder := local_path(source).resolve()).is_dir():
        return
    if has_checkpoints(str(folder)):
        return
    found = watched.files_in(str(folder), Request.of_log(AuditConfig(), allowed=allowed))
    if watched.are_logs([file for file in found if file.parent == folder]):
        raise InputError(f"{source[:200]!r} has rollout logs, and no checkpoint. {advice}")


def _admit(allowed: Allowed, source: str) -> None:
    try:
        allowed.check(source)
    except InputError:
        if not _is_missing(allowed, source):
            raise
        # A relative path that isn't there was taken for a Hub id.
        raise InputError(
            f"No such folder: {source[:200]!r}. As a Hub id, it is not allowed by "
            "AUDITOR_ALLOWED_HUB."
        ) from None


def _is_missing(allowed: Allowed, path: str) -> bool:
    """Never of a path outside the roots, or that leads outside them."""
    try:
        allowed.check_file(path)
    except InputError:
        return False
    return not os.path.exists(local_path(path))  # noqa: PTH110 (never raises)


def _limit_rollouts(rollouts: int) -> None:
    if rollouts > MAX_ROLLOUTS:
        raise InputError(f"That is {rollouts:,} rollouts, over the limit of {MAX_ROLLOUTS:,}.")
