"""A snapshot of a folder whose job runs behind a link."""

from pathlib import Path

import pytest
from helpers import cli, commit, suite, write


@pytest.mark.parametrize("in_git", [False, True])
def test_a_link_to_the_jobs_folder_is_followed(in_git):
    write("../code/inner/t.sh", "echo from outside")
    Path("code").symlink_to("../code")
    suite("jobs: {a: {run: sh t.sh, cwd: code/inner, snapshot: true}}")
    if in_git:
        commit()
    cli("run")
    assert cli("logs", "last", "a").stdout == "from outside\n"


@pytest.mark.parametrize("in_git", [False, True])
def test_a_second_link_on_the_way_is_followed_too(in_git):
    write("../far/inner/t.sh", "echo from afar")
    write("../code/README", "")
    Path("../code/next").symlink_to("../far")
    Path("code").symlink_to("../code")
    suite("jobs: {a: {run: sh t.sh, cwd: code/next/inner, snapshot: true}}")
    if in_git:
        commit()
    cli("run")
    assert cli("logs", "last", "a").stdout == "from afar\n"
