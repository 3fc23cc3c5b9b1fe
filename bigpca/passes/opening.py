"""The start of every call: find the scheduler, and open the data for it."""

from dataclasses import replace
from typing import Any

from bigpca.engine import Engine, find_resources, local_resources
from bigpca.matrix import Matrix, Source, arrange
from bigpca.options import Options
from bigpca.sources import open_source
from bigpca.stores import InMemory

_COPIES_TO_SEND = 3  # In the graph, serialised, and on the scheduler.


def open_data(data: Any, options: Options) -> tuple[Source, Engine]:
    """Data in the caller's memory goes to a cluster only if the budget allows; otherwise threads work on it here."""
    resources = find_resources(options.budget)
    source = open_source(data, options, resources.memory)
    if not resources.shared and isinstance(source.store, InMemory):
        sending = _COPIES_TO_SEND * source.store.size_of(source.store.shape)
        if 2 * sending <= resources.memory:
            source = replace(source, store=source.store.portable(), held=source.held + sending)
        else:
            resources = local_resources(options.budget)
    return source, Engine(resources, options.progress)


def open_matrix(data: Any, options: Options) -> tuple[Matrix, Engine]:
    source, engine = open_data(data, options)
    axis = source.observation_axis(options.observation_dim, options.transpose)
    return arrange(source, axis, options.observations, options.features), engine
