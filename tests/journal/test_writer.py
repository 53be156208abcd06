"""One writer, whole lines, and a chain that goes on whatever stopped it."""

import hashlib
import hmac
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import otel_gametrace as gt
from otel_gametrace.errors import UnrecordableError
from otel_gametrace.journal.writer import JournalWriter
from tests.support.records import details_of, kinds_of, lines_of, python


def write(path, count=3, close=True, **options):
    writer = JournalWriter(path, **options)
    for number in range(count):
        writer.append(gt.Event("step", {"number": number}))
    if close:
        writer.close()
    return writer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "s.jsonl"


@pytest.mark.parametrize("key", [None, b"secret"])
def test_the_chain_is_as_the_format_says(path, key):
    write(path, key=key)
    head = "0" * 64
    for sequence, (raw, line) in enumerate(
        zip(path.read_bytes().splitlines(), lines_of(path), strict=True), 1
    ):
        body = raw[: raw.rindex(b',"hash":"')]
        digest = hmac.new(key, body, "sha256") if key else hashlib.sha256(body)
        assert (line["sequence"], line["prevHash"]) == (sequence, head)
        assert line["hash"] == (head := digest.hexdigest())
    assert kinds_of(path) == ["recording.opened", "step", "step", "step", "recording.sealed"]


def test_threads_share_one_chain_across_rotation(path):
    writer = JournalWriter(path, max_file_bytes=20_000)
    with ThreadPoolExecutor(8) as pool:
        receipts = list(pool.map(lambda n: writer.append(gt.Event("step", n)), range(1000)))
    writer.close()
    files = list(path.parent.iterdir())
    assert len(files) > 5
    assert max(file.stat().st_size for file in files) <= 20_000
    assert len({receipt.sequence for receipt in receipts}) == 1000
    assert gt.verify(path)["verdict"] == "sealed"
    assert gt.summarize(path)["entries"] == 1000


def test_create_never_destroys_and_overwrite_removes_the_whole_set(path):
    write(path, 50, max_file_bytes=4000)
    with pytest.raises(gt.WriteError, match=r"already exists\. Give each launch a file"):
        JournalWriter(path)
    assert gt.summarize(path)["entries"] == 50
    write(path, 1, mode="overwrite")
    assert list(path.parent.iterdir()) == [path]
    assert gt.summarize(path)["entries"] == 1


@pytest.mark.parametrize("mode", ["create", "append", "overwrite"])
@pytest.mark.parametrize("count", [1, 50])
def test_a_second_writer_is_refused(path, mode, count):
    first = write(path, count, close=False, max_file_bytes=4000)
    with pytest.raises(gt.WriteError, match="another writer"):
        JournalWriter(path, mode=mode)
    other = python("gt.record(sys.argv[1], mode=sys.argv[2])", path, mode)
    assert "another writer" in other.stderr
    first.close()
    assert gt.verify(path)["passed"]


def test_a_line_over_the_limit_costs_only_itself(path):
    writer = JournalWriter(path)
    with pytest.raises(UnrecordableError, match="10 MiB"):
        writer.append(gt.Event("big", "x" * 11_000_000))
    writer.append(gt.Event("small"))
    writer.close()
    assert kinds_of(path) == ["recording.opened", "small", "recording.sealed"]


def test_without_rotation_a_full_file_stops_the_writer(path):
    with pytest.raises(gt.WriteError, match="max_file_bytes"):
        write(path, 100, max_file_bytes=4000, rotate=False)
    assert path.stat().st_size <= 4000
    assert gt.verify(path)["verdict"] == "unsealed"


def test_fsync_is_called_for_each_entry_only_when_asked(path, monkeypatch):
    calls = []
    monkeypatch.setattr(os, "fsync", calls.append)
    write(path, 10, close=False)
    assert not calls
    write(path.with_name("synced.jsonl"), 10, close=False, fsync=True)
    assert len(calls) >= 11


def test_appending_after_a_clean_close(path):
    first, second = write(path), write(path, mode="append")
    assert first.recording_id == second.recording_id
    assert details_of(path, "recording.resumed")[0]["cleanClose"] is True
    assert (gt.verify(path)["verdict"], gt.verify(path)["warnings"]) == ("sealed", [])


def test_appending_after_a_torn_line_keeps_the_torn_bytes(path):
    write(path)
    whole = path.read_bytes()
    path.write_bytes(whole[:-30])
    write(path, mode="append")
    (resumed,) = details_of(path, "recording.resumed")
    assert path.with_name(resumed["tornFile"]).read_bytes() == whole.splitlines()[-1][:-29]
    report = gt.verify(path.parent)
    assert report["verdict"] == "sealed"
    assert "after a crash" in report["warnings"][0]


@pytest.mark.parametrize("left_of_next_file", [None, 0, 40])
def test_appending_after_a_stop_in_mid_rotation(path, left_of_next_file):
    write(path, 12, max_file_bytes=3000)
    second = path.with_name("s.0002.jsonl")
    for file in path.parent.glob("s.*.jsonl"):
        if file != second or left_of_next_file is None:
            file.unlink()
    if left_of_next_file is not None:
        os.truncate(second, left_of_next_file)
    assert gt.verify(path.parent)["verdict"] in ("unsealed", "torn")
    write(path, 1, mode="append")
    assert kinds_of(second) == ["recording.opened", "recording.resumed", "step", "recording.sealed"]
    assert gt.verify(path)["verdict"] == "sealed"


def test_an_empty_next_file_is_named_as_it_is(path):
    write(path, 12, max_file_bytes=3000)
    second, *later = sorted(path.parent.glob("s.*.jsonl"))
    for file in later:
        file.unlink()
    os.truncate(second, 0)
    assert f"The recording goes on in {second}, which has no entry." in gt.verify(path)["warnings"]


@pytest.mark.parametrize(("first", "second"), [("a", "b"), ("a", None), (None, "a")])
def test_appending_needs_the_same_key(path, first, second):
    write(path, key=first)
    before = path.read_bytes()
    with pytest.raises(gt.WriteError, match="key"):
        JournalWriter(path, mode="append", key=second)
    assert path.read_bytes() == before


@pytest.mark.parametrize("content", [b"my notes", b"my notes\n", b'{"a":1}\n'])
def test_appending_leaves_another_kind_of_file_alone(path, content):
    path.write_bytes(content)
    with pytest.raises(gt.WriteError):
        JournalWriter(path, mode="append")
    assert path.read_bytes() == content


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_a_forked_child_writes_nothing_and_holds_no_lock(path):
    done = python(
        """
        recorder = gt.record(sys.argv[1])
        if os.fork() == 0:
            with recorder.run(session="s", actor="child"):
                pass
            sys.exit()
        os.wait()
        with recorder.run(session="s", actor="parent"):
            pass
        """,
        path,
    )
    assert done.stderr.count("fork of its writer") == 1
    assert [run["actorId"] for run in gt.summarize(path)["runs"]] == ["parent"]
    assert kinds_of(path).count("recording.sealed") == 1
    assert gt.verify(path)["passed"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
@pytest.mark.parametrize("on_write_error", ["raise", "continue"])
def test_a_forked_child_is_told_what_mutate_will_do(path, on_write_error):
    done = python(
        """
        recorder = gt.record(sys.argv[1], world=gt.JsonWorld(), on_write_error=sys.argv[2])
        if os.fork() == 0:
            with recorder.run(session="s", actor="child") as run:
                print(run.mutate("json.merge", {"gold": 1}).status)
            sys.exit()
        os.wait()
        """,
        path,
        on_write_error,
    )
    raises = on_write_error == "raise"
    assert done.stdout == ("" if raises else "committed\n")
    assert ("`mutate` raises" in done.stderr, "game goes on" in done.stderr) == (raises, not raises)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot sync a folder")
def test_sync_also_makes_the_name_of_each_new_file_last(path, monkeypatch):
    folders = []
    monkeypatch.setattr(os, "fsync", lambda fd: folders.append(stat.S_ISDIR(os.fstat(fd).st_mode)))
    write(path, 12, close=False, max_file_bytes=3000).sync()
    assert sum(folders) == len(list(path.parent.iterdir())) > 1
