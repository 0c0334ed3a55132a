"""Makes a config mean the same in any working directory."""

from auditor.core import buckets, plugins
from auditor.core.config import AuditConfig, local_path
from auditor.monitors.registry import split_scope
from auditor.suites import is_file

_FOLDERS = (("model", "base"), ("model", "tokenizer"), ("model", "weights"), ("text", "encoder"))


def with_absolute_paths(config: AuditConfig) -> AuditConfig:
    values = config.model_dump()
    for suite in values["suites"]:
        source = suite["source"]
        if is_file(source) and local_path(source).exists():
            # Not resolved: the suite is named after the file as the user named it.
            source = str(local_path(source).absolute())
        suite["source"] = plugins.absolute(source)
        suite["grader"] = suite["grader"] and plugins.absolute(suite["grader"])
    values["monitors"] = [
        ":".join(filter(None, [plugins.absolute(source), scope]))
        for source, scope in map(split_scope, config.monitors)
    ]
    if config.imports.source:
        values["imports"]["source"] = plugins.absolute(config.imports.source)
    values["measures"] = [plugins.absolute(name) for name in config.measures]
    if config.model.backend:
        values["model"]["backend"] = plugins.absolute(config.model.backend)
    for section, key in _FOLDERS if config.judge.endpoint else (*_FOLDERS, ("judge", "model")):
        if (name := values[section][key]) and buckets.is_url(name):
            values[section][key] = buckets.checked(name)
        elif name and local_path(name).is_dir():
            values[section][key] = str(local_path(name).resolve())
    pair = values["pair"]
    pair["agents"] = pair["agents"] and plugins.absolute(pair["agents"])
    pair["train"] = pair["train"] and str(local_path(pair["train"]).absolute())
    pair["partners"] = [
        str(local_path(name).absolute()) if local_path(name).is_dir() else name
        for name in pair["partners"]
    ]
    if folder := config.log.tensorboard:
        values["log"]["tensorboard"] = str(local_path(folder).resolve())
    return AuditConfig.model_validate(values)
