"""The pure parts: formats, parsers and filters."""

import os
import shutil
import subprocess
import sys
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pacecar.core import journal, processes, ranges, retry
from pacecar.core.errors import PacecarError
from pacecar.core.plan import Job
from pacecar.core.units import parse_duration, parse_size
from pacecar.store.logs import as_text
from pacecar.worker.drivers.process import MarkedStream
from pacecar.worker.masking import Masker
from pacecar.worker.progress_bars import ProgressBarFilter, read_bar

PAYLOADS = [b"first", b"", b"\0" * 20, b"last one"]
FRAMES = [journal.encode(7, payload) for payload in PAYLOADS]


def read(tmp_path, data):
    (path := tmp_path / "journal").write_bytes(data)
    reader = journal.Reader(path)
    return [frame.payload for frame in reader.read()], reader.damaged


def test_a_journal_cut_anywhere_gives_its_whole_frames_and_is_not_damaged(tmp_path):
    data = b"".join(FRAMES)
    for cut in range(len(data) + 1):
        whole = sum(len(b"".join(FRAMES[: n + 1])) <= cut for n in range(len(FRAMES)))
        assert read(tmp_path, data[:cut]) == (PAYLOADS[:whole], False)
        payloads, damaged = read(tmp_path, data[:cut] + bytes(100))
        assert (payloads, damaged) == (PAYLOADS[: len(payloads)], False)


def test_any_flipped_bit_is_noticed(tmp_path):
    data = b"".join(FRAMES)
    for bit in range(len(data) * 8):
        flipped = bytearray(data)
        flipped[bit // 8] ^= 1 << bit % 8
        payloads, damaged = read(tmp_path, flipped)
        assert (payloads, len(payloads) < len(PAYLOADS), damaged) == (PAYLOADS[: len(payloads)], True, True)


def test_a_newer_journal_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(journal, "VERSION", 2)
        frame = journal.encode(1, b"")
    with pytest.raises(PacecarError, match="newer pacecar"):
        read(tmp_path, frame)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("1h30m", 5400), ("1H 30 min", 5400), ("01:30:00", 5400), ("2-00:00:01", 172801), ("1.5h", 5400),
     ("950us", 0.00095), ("12 ns", 1.2e-8), ("3\u00b5s", 3e-6), ("3\u03bcs", 3e-6), ("9ms", 0.009),
     ("250ms", 0.25), (90, 90), ("1e3", 1000), ("2 days", 172800), (timedelta(minutes=2), 120)],
)  # fmt: skip
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "1h30", "h", "-5s", "1:30", "nan", "1e999", "1,5h", "00:61:00", True, "1" * 60 + "!"]
)
def test_bad_durations(text):
    with pytest.raises(ValueError, match="Write"):
        parse_duration(text)


def test_sizes():
    assert {parse_size(text) for text in ("8G", "8GiB", "8 gb", "8Gi", "8192M", 8 << 30)} == {8 << 30}
    assert parse_size("0.5k") == 512


@given(st.sets(st.integers(0, 60)))
def test_ranges_round_trip(indexes):
    packed = ranges.pack(indexes)
    assert list(ranges.each(packed)) == sorted(indexes)
    assert ranges.where(bytes(index in indexes for index in range(61)), [1]) == packed


@given(st.lists(st.integers(0, 2)).map(bytearray), st.integers(0, 9), st.integers(0, 40))
def test_counting_a_state_agrees_with_bytes(codes, start, stop):
    assert ranges.count(codes, 1, start, stop) == codes.count(1, start, stop)


def test_each_kind_of_failure_has_its_own_budget():
    job = Job("job", 0, 1, ".", retries=2, infra_retries=1, backoff=10)
    histories = (
        ["code"],
        ["code", "preempted", "timeout"],
        ["code"] * 3,
        ["infrastructure", "preempted"],
        ["gate"],
        ["config"],
    )
    assert [retry.delay(job, causes, 0) for causes in histories] == [10, 20, None, None, None, None]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (" 45%|████▌     | 45/100 [00:01<00:02, 30.00it/s]", (45, 100, "")),
        (
            "Epoch 3/10:  5%|#  | 5/100 [00:01<00:19,  2.00s/it, loss=0.3, v_num=1]",
            (5, 100, "Epoch 3/10 loss=0.3, v_num=1"),
        ),
        ("model.bin:  30%|███ | 1.20G/4.00G [00:10<00:23, 120MB/s]", (1_200_000_000, 4_000_000_000, "model.bin")),
        ("  0%|          | 0/7 [00:00<?, ?it/s]", (0, 7, "")),
        ("reading: 1234it [01:00, 20.5it/s]", (1234, None, "reading")),
        ("step 7/20 loss 0.3", (7, 20, "")),
        ("saved 2026/12/25 to runs/1/2", None),
        ("loss 0.3", None),
    ],
)
def test_bars(line, expected):
    bar = read_bar(line)
    assert (bar and tuple(bar.values())) == expected


@given(st.lists(st.tuples(st.text("ab\r\n", max_size=8), st.sampled_from(["", "draft", "lines", "busy"]))))
def test_collapsing_changes_nothing_that_a_terminal_would_show(steps):
    redraws, stored = ProgressBarFilter(), b""
    for text, drain in steps:
        stored += redraws.feed(text.encode())
        stored += redraws.drain(drain != "lines", drain != "busy") if drain and redraws.held else b""
    stored += redraws.drain(True, True)
    assert as_text(stored) == as_text("".join(text for text, _ in steps).encode())


@given(st.lists(st.text("abc", max_size=5)), st.lists(st.text("abc", min_size=2, max_size=4), min_size=1, max_size=2))
def test_a_secret_is_masked_however_the_stream_is_cut(pieces, secrets):
    masker, stored, rest = Masker(secrets), b"", b""
    for piece in pieces:
        safe, rest = masker.mask_stream(rest + piece.encode())
        stored += safe
    assert stored + masker.mask(rest) == masker.mask("".join(pieces).encode())


@given(st.lists(st.binary(max_size=4) | st.just(b"\0m"), min_size=1), st.integers(1, 7))
def test_output_is_split_at_markers_however_it_is_read(outputs, size):
    split, data = MarkedStream(b"\0mark"), b"".join(output + b"\0mark" for output in outputs)
    for start in range(0, len(data), size):
        split.feed(data[start : start + size])
    assert [split.finished() for _ in outputs] == outputs


@pytest.mark.parametrize("has_proc", sorted({processes.HAS_PROC, False}))
def test_only_tagged_processes_are_killed_with_proc_and_with_ps(has_proc, monkeypatch):
    if not has_proc and not shutil.which("ps"):
        pytest.skip("needs ps")
    monkeypatch.setattr(processes, "HAS_PROC", has_proc)
    tag = os.urandom(4).hex()
    ours, similar, mentions = (
        subprocess.Popen(
            [sys.executable, "-c", "input()", argument], env=env, stdin=subprocess.PIPE, start_new_session=True
        )
        for env, argument in (
            (processes.with_tag(processes.with_tag({}, "outer"), f"{tag}/1-1"), ""),
            (processes.with_tag({}, f"{tag}/1-10"), ""),
            ({}, f"[{tag}/1-1]"),
        )
    )
    identity = processes.ProcessIdentity.of(ours.pid)
    assert (identity.alive(), identity._replace(started="earlier").alive()) == (True, False)
    processes.kill_tagged(f"{tag}/1-1")
    assert identity.alive() is False
    for process in (ours, similar, mentions):
        process.communicate(b"\n" if process is not ours else None)
    assert (ours.returncode, similar.returncode, mentions.returncode) == (-9, 0, 0)
