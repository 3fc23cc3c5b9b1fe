"""Products of compressed lines with vectors that are laid out in panels, each a cache line wide."""

from typing import Any

from bigpca.blocks import Array
from bigpca.blocks.compiling import compiled, inlined
from bigpca.blocks.lanes import add_scaled, load, store, zero


@inlined
def _gathered(at: Array, values: Array, panel: Array, start: Any) -> Any:
    a, b, c, d = start, zero(panel), zero(panel), zero(panel)  # Four sums, so that none waits for the last addition.
    for q in range(len(at) // 4):
        a = add_scaled(a, values[4 * q], load(panel, at[4 * q]))
        b = add_scaled(b, values[4 * q + 1], load(panel, at[4 * q + 1]))
        c = add_scaled(c, values[4 * q + 2], load(panel, at[4 * q + 2]))
        d = add_scaled(d, values[4 * q + 3], load(panel, at[4 * q + 3]))
    for e in range(len(at) // 4 * 4, len(at)):
        a = add_scaled(a, values[e], load(panel, at[e]))
    return add_scaled(add_scaled(a, 1, b), 1, add_scaled(c, 1, d))


@compiled
def multiply(indptr: Array, indices: Array, data: Array, vectors: Array, rows: Array, sums: Array) -> None:
    """``rows += lines @ vectors``, and then ``sums += lines.T @ rows``. Either half is skipped if it has no panels.

    It takes one panel at a time, so that those stay in cache, and does both halves while a line is there.
    """
    panels = max(len(vectors), len(sums))
    for number in range(panels):
        for i in range(len(indptr) - 1):
            at, values = indices[indptr[i] : indptr[i + 1]], data[indptr[i] : indptr[i + 1]]
            row = load(rows, i * panels + number)
            if len(vectors):
                row = _gathered(at, values, vectors[number], row)
                store(rows, i * panels + number, row)
            if len(sums):
                panel = sums[number]
                for e in range(len(at)):
                    store(panel, at[e], add_scaled(load(panel, at[e]), values[e], row))
