"""Searching, editing and sorting text columns through their distinct values."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


def as_mask(booleans: pa.Array | pa.ChunkedArray) -> Mask:
    return np.asarray(booleans.to_numpy(zero_copy_only=False), dtype=np.bool_)


def encoded(column: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return whole.dictionary_encode()


def compact(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """Without unused values. Parquet stores a dictionary whole, so a dropped row's text would stay in the file."""
    codes = column.indices.to_numpy()
    used = np.zeros(len(column.dictionary), dtype=np.bool_)
    used[codes] = True
    if used.all():
        return column
    renumbered = np.cumsum(used, dtype=np.int32) - 1
    return pa.DictionaryArray.from_arrays(renumbered[codes], column.dictionary.filter(used), safe=False)


def matching(column: pa.DictionaryArray, regex: str, among: Mask) -> Mask:
    """Those of the given rows in which the RE2 expression is found."""
    codes = column.indices.to_numpy()
    hit = np.zeros(len(column.dictionary), dtype=np.bool_)
    hit[codes[among]] = True
    if not hit.any():
        return among
    hit[hit] = as_mask(pc.match_substring_regex(column.dictionary.filter(hit), regex))
    return np.asarray(among & hit[codes])


def holding(column: pa.Array, regex: str) -> Mask:
    """The rows that hold a phrase. The expression must not use anchors."""
    is_encoded = pa.types.is_dictionary(column.type)
    values = column.dictionary if is_encoded else column
    if not len(values) or not pc.match_substring_regex(_run_together(values), regex)[0].as_py():
        return np.zeros(len(column), dtype=np.bool_)
    hit = as_mask(pc.match_substring_regex(values, regex))
    return np.asarray(hit[column.indices.to_numpy()]) if is_encoded else hit


def _run_together(values: pa.Array) -> pa.Array:
    # Most columns hold no match at all, and one search of all their bytes is far cheaper than one for each value.
    values = values.cast(pa.string())
    _, offsets, data = values.buffers()
    bounds = np.frombuffer(offsets, dtype=np.int32)[[values.offset, values.offset + len(values)]]
    return pa.StringArray.from_buffers(1, pa.py_buffer(bounds), data or pa.py_buffer(b""))


def replaced(column: pa.DictionaryArray, rows: Mask, choice: NDArray[np.intp], texts: Sequence[str]) -> pa.Array:
    """The column with `texts[choice]` in the given rows."""
    codes = column.indices.to_numpy().astype(np.int32)
    codes[rows] = len(column.dictionary) + choice
    values = pa.concat_arrays([column.dictionary, pa.array(texts, column.dictionary.type)]).dictionary_encode()
    return compact(pa.DictionaryArray.from_arrays(values.indices.to_numpy()[codes], values.dictionary, safe=False))


def sort_key(column: pa.ChunkedArray) -> NDArray[np.int64]:
    """Numbers that sort and compare as the column's text or times do."""
    if pa.types.is_timestamp(column.type):
        return np.asarray(column.cast(pa.int64()).to_numpy())
    text = encoded(column)
    ranks = pc.rank(text.dictionary, tiebreaker="dense").to_numpy().astype(np.int64)
    return np.asarray(ranks[text.indices.to_numpy()])
