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
    return pa.DictionaryArray.from_arrays(renumbered.take(codes), column.dictionary.filter(used), safe=False)


def matching(column: pa.DictionaryArray, regex: str, among: Mask) -> Mask:
    """Those of the given rows in which the RE2 expression is found."""
    if not among.any():
        return among
    codes = column.indices.to_numpy()
    hit = np.ones(len(column.dictionary), dtype=np.bool_)
    if not among.all():
        hit = np.bincount(codes[among], minlength=len(hit)) > 0
    hit[hit] = as_mask(pc.match_substring_regex(column.dictionary.filter(hit), regex))
    return np.asarray(among & hit.take(codes)) if hit.any() else np.zeros_like(among)


def holding(columns: Sequence[pa.Array], regex: str) -> list[Mask]:
    """For each column, the rows that hold a phrase. The expression must not use anchors."""
    distinct = [column.dictionary if pa.types.is_dictionary(column.type) else column for column in columns]
    # Compiling a long expression costs as much as a search, so all columns share each call.
    suspect = as_mask(pc.match_substring_regex(pa.concat_arrays([_run_together(v) for v in distinct]), regex))
    masks = [np.zeros(len(column), dtype=np.bool_) for column in columns]
    if suspect.any():
        indexes = np.flatnonzero(suspect).tolist()
        values = pa.concat_arrays([distinct[index].cast(pa.string()) for index in indexes])
        ends = np.cumsum([len(distinct[index]) for index in indexes])
        hits = np.split(as_mask(pc.match_substring_regex(values, regex)), ends[:-1])
        for index, hit in zip(indexes, hits, strict=True):
            column = columns[int(index)]
            masks[index] = hit[column.indices.to_numpy()] if pa.types.is_dictionary(column.type) else hit
    return masks


def equal_to_any(column: pa.DictionaryArray, texts: Sequence[str]) -> Mask:
    """The rows that equal one of the texts."""
    return np.asarray(as_mask(pc.is_in(column.dictionary, pa.array(texts, pa.string())))[column.indices.to_numpy()])


def _run_together(values: pa.Array) -> pa.Array:
    # Most columns hold no match at all, and one search of all their bytes is far cheaper than one for each value.
    values = values.cast(pa.string()) if len(values) else pa.array([""])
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
