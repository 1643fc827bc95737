"""Stored values are read as plain data, and nothing that a pickle names is called."""

import collections
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pacecar.core import checksums
from pacecar.store import plain_values
from pacecar.worker import pickling

DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**200), 2**200) | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


class Creates:
    def __reduce__(self):
        return Path.touch, (Path("created"),)


def read(value):
    return plain_values.read(pickling.dump(value, Path, to_caller=True))


@given(DATA)
def test_plain_data_reads_as_it_would_unpickle(value):
    assert read([value, value]) == {"value": json.loads(json.dumps([value, value]))}


def test_other_objects_are_only_named():
    value = {1: np.float32(0.5), "array": np.zeros(2), "ordered": collections.OrderedDict(a=np.int64(3)), "raw": b"ab"}
    assert read(value)["value"] == {"1": 0.5, "array": "<numpy.ndarray>", "ordered": {"a": 3}, "raw": "<2 bytes>"}
    assert read([Creates(), {7}])["value"] == ["<pathlib.Path.touch>", [7]]
    assert read(Creates())["remark"].startswith("a pickled value of")
    assert not Path("created").exists()


def test_a_value_that_holds_itself_is_not_followed():
    (endless := []).append(endless)
    doubled = ["x" * 100_000]
    for _ in range(60):
        doubled = [doubled, doubled]
    assert [list(read(value)) for value in (endless, doubled)] == [["remark"]] * 2


@given(DATA, st.integers(0), st.integers(0, 255))
def test_a_damaged_pickle_gives_data_or_a_remark(value, place, byte):
    data = bytearray(pickle.dumps([value, np.float64(1)], 5))
    data[place % len(data)] = byte
    assert json.loads(json.dumps(plain_values.read(bytes(data)))).keys() <= {"value", "remark"}


@pytest.mark.parametrize("size", [3, 65_518, 65_519, 65_520, 300_000])  # the file's size passes 64 KiB
def test_a_stored_file_of_any_size_loads_unless_it_is_damaged(size):
    stored = checksums.appended_to(pickling.as_json("x" * (size - 3) + "y"))
    (path := Path("stored")).write_bytes(stored)
    assert pickling.load(b"", lambda: path) == "x" * (size - 3) + "y"
    path.write_bytes(stored.replace(b"y", b"z"))
    with pytest.raises(checksums.Damaged):
        pickling.load(b"", lambda: path)
