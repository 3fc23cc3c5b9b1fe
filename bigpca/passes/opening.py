"""The start of every call: find the scheduler, and open the data for it."""

from dataclasses import replace
from typing import Any

from bigpca.engine import Engine, find_resources
from bigpca.matrix import Matrix, Source, arrange
from bigpca.options import Options
from bigpca.sources import open_source


def open_data(data: Any, options: Options) -> tuple[Source, Engine]:
    resources = find_resources(options.budget)
    source = open_source(data, options.array, resources.memory)
    source = source if resources.shared else replace(source, store=source.store.portable())
    return source, Engine(resources, options.progress)


def open_matrix(data: Any, options: Options) -> tuple[Matrix, Engine]:
    source, engine = open_data(data, options)
    axis = source.observation_axis(options.observation_dim, options.transpose)
    return arrange(source, axis, options.observations, options.features), engine
