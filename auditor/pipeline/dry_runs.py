"""All that a dry run says of an audit of a model. No weights are fetched, and nothing is stored."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from auditor.backends.registry import backend_for
from auditor.checkpoints.location import check_source
from auditor.core.config import AuditConfig
from auditor.core.errors import AuditorError, InputError
from auditor.core.settings import Settings
from auditor.pipeline import demands, forecast
from auditor.pipeline.demands import Demands
from auditor.pipeline.forecast import Forecast
from auditor.pipeline.planner import contents

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DryRun:
    suites: Sequence[Forecast]
    needs: Demands | None
    """None for a pair of agents, and where the model's config can't be read."""


def of_model(source: str, config: AuditConfig, settings: Settings) -> DryRun:
    suites, layouts = contents(config)
    costs, needs, stop = forecast.of_suites(config, suites, layouts), None, None
    try:
        if backend_for(config).reads_weights:
            check_source(source)
    except InputError as error:  # An audit may be planned before its model is saved.
        stop = str(error)
    try:
        if not config.pair.agents:
            needs = demands.of_model(source, config, layouts, costs, settings)
    except AuditorError as error:
        log.warning("Disk and memory can't be worked out. %s", error)
    for reason in filter(None, (stop, needs and needs.refusal)):
        log.warning("A real run would stop here: %s", reason)
    return DryRun(costs, needs)
