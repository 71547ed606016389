"""Containers, long paths and terminals."""

import os
import sys

import pytest
from helpers import make_project, run

from mmflow.core import machine


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ({}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(machine, "_CGROUP", tmp_path)
    monkeypatch.setattr(machine, "_cpu_quota", machine._cpu_quota.__wrapped__)
    assert machine.core_count() == cores


@pytest.mark.pipeline
def test_ray_starts_with_a_long_tmpdir(tmp_path):
    (folder := tmp_path / ("long" * 20)).mkdir()
    script = "from mmflow.cluster.session import *\nwith ray_session(): print('started')"
    assert "started" in run(tmp_path, sys.executable, "-c", script, TMPDIR=folder)


def test_a_corpus_cannot_drive_the_terminal(tmp_path):
    escape = "\x1b]0;title\x07\x9b2J"
    (tmp_path / "list.csv").write_text(f"text,label\nfine,{escape}\n")
    block = {"corpus": "manifest", "path": "list.csv", "features": {"text": {}}}
    run(make_project(tmp_path, {"datasets": {"d": block}}), "mmflow", "prepare", "d")
    listed = run(tmp_path, "mmflow", "inspect", "d")
    (tmp_path / "list.csv").write_text(f"audio\n{escape}.wav\n")
    make_project(tmp_path, {"datasets": {"d": {"corpus": "manifest", "path": "list.csv"}}})
    for output in listed, run(tmp_path, "mmflow", "prepare", "d", fails=True):
        assert "\\u001b]0;title" in output
        assert not set(escape[0] + "\x07\x9b") & set(output)
