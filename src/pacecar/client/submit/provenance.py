"""Finds where a batch is submitted from: its commit, its branch, its pull request, its CI run and its packages."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from pacecar.core.errors import warn
from pacecar.core.packages import installed
from pacecar.core.plan import Source
from pacecar.core.terminal import one_line

_REVIEW_BRANCHES = ("GITHUB_HEAD_REF", "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME", "CHANGE_BRANCH")
# Each names a pull request. In a build of anything else it is unset, empty or "false".
_REVIEWS = (
    *("CI_MERGE_REQUEST_IID", "CI_EXTERNAL_PULL_REQUEST_IID", "CHANGE_ID", "ghprbPullId", "BUILDKITE_PULL_REQUEST"),
    *("CIRCLE_PR_NUMBER", "CIRCLE_PULL_REQUEST", "SYSTEM_PULLREQUEST_PULLREQUESTID", "BITBUCKET_PR_ID"),
    *("TRAVIS_PULL_REQUEST", *_REVIEW_BRANCHES),
)
# The variables with the branch that a CI builds, and with the commit that it was started for.
_BRANCHES = {
    "GITHUB_REF_NAME": "GITHUB_SHA",
    "CI_COMMIT_REF_NAME": "CI_COMMIT_SHA",
    "BUILDKITE_BRANCH": "BUILDKITE_COMMIT",
    "CIRCLE_BRANCH": "CIRCLE_SHA1",
    "BUILD_SOURCEBRANCH": "BUILD_SOURCEVERSION",
    "BRANCH_NAME": "GIT_COMMIT",
    "GIT_BRANCH": "GIT_COMMIT",
}
_RUN_LINKS = ("CI_JOB_URL", "BUILDKITE_BUILD_URL", "CIRCLE_BUILD_URL", "BUILD_URL")
_GIT_SECONDS = 10


class _Unreadable(Exception):
    """git cannot read the repository. The message says why, and what to do."""


def source_of(folder: str, before: Source | None = None) -> Source:
    """Describe a folder's git checkout, and warn if git cannot read it. `before` is the source of what is retried."""
    source = Source(branch=os.environ.get("PACECAR_BRANCH") or None, ci_url=_ci_url(), review=review())
    real = Path(os.path.realpath(folder))
    if top := next((parent for parent in (real, *real.parents) if os.path.lexists(parent / ".git")), None):
        try:
            source = _with_checkout(source, top)
        except _Unreadable as error:
            source = replace(source, error=f"git cannot read {top}: {error}")
            warn(source.warnings[0])
    if before and before.review and before.commit == source.commit:  # a retry may come from outside the CI job
        return replace(source, review=before.review, branch=before.branch)
    return source


def _with_checkout(source: Source, top: Path) -> Source:
    """Add the commit and the branches. A checkout is `dirty` if tracked files differ from the commit."""
    try:
        commit, head = _git(top, "rev-parse", "HEAD^{commit}", "--symbolic-full-name", "HEAD").split()
    except _Unreadable:
        if _git(top, "rev-parse", "--revs-only", "HEAD"):
            raise
        _git(top, "symbolic-ref", "HEAD")  # it fails if the branch is damaged, and not if it has no commit yet
        return source
    try:
        dirty = bool(_git(top, "status", "--porcelain", "--untracked-files=no"))
    except _Unreadable:  # a large tree on a slow disk, or a missing filter such as LFS, leaves the commit known
        dirty = None
    default = _default_branch(top)
    branch = source.branch or _branch(commit, None if head == "HEAD" else head.removeprefix("refs/heads/"))
    if source.review and branch and branch in ("main", "master", default):  # a fork has branches of these names too
        branch = f"review/{branch}"
    return replace(source, commit=commit, dirty=dirty, branch=branch, default_branch=default)


def _git(top: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-c", "core.warnAmbiguousRefs=false", *arguments]  # a tag may be HEAD
    # Else git passes over a damaged .git, and reads any repository further up.
    env = os.environ | {"GIT_CEILING_DIRECTORIES": str(top.parent)}
    try:
        done = subprocess.run(
            command, cwd=top, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS
        )
    except OSError as error:
        raise _Unreadable(f"git cannot be run ({error.strerror}). Install git, or add it to PATH") from None
    except subprocess.TimeoutExpired:
        raise _Unreadable(f"`git {arguments[0]}` took over {_GIT_SECONDS} s. Check the disk that holds it") from None
    if done.returncode:
        said = one_line(" ".join(done.stderr.decode(errors="replace").split()), 1000).removesuffix(".")
        raise _Unreadable(said if "safe.directory" in said else f"{said}. Repair or remove its .git, or clone it again")
    return done.stdout.decode(errors="replace")


def _first_set(names: tuple[str, ...]) -> str | None:
    return next((value for name in names if (value := os.environ.get(name)) and value != "false"), None)


def _github_event(*keys: str) -> Any:
    """Return a value from the event that started a GitHub workflow, or None."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        value = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
        for key in keys:
            value = value[key]
        return value
    return None


def review() -> str | None:
    """Name the pull request that a CI is testing, by its number if that is known."""
    # A workflow that a comment or another workflow started has the default branch's name, whatever it checks out.
    if number := _github_event("pull_request", "number") or (
        _github_event("issue", "pull_request") and _github_event("issue", "number")
    ):
        return str(number)
    for event, branch in (
        (os.environ.get("GITHUB_EVENT_NAME"), _first_set(("GITHUB_HEAD_REF", "GITHUB_REF_NAME"))),
        (_github_event("workflow_run", "event"), _github_event("workflow_run", "head_branch")),
    ):
        if str(event).startswith(("pull_request", "merge_group")):
            return str(branch or event)
    return _first_set(_REVIEWS)


def _branch(commit: str, checked_out: str | None) -> str | None:
    if known := checked_out or _first_set(_REVIEW_BRANCHES):
        return known
    for branch_variable, commit_variable in _BRANCHES.items():
        if branch := os.environ.get(branch_variable):
            started_for = os.environ.get(commit_variable, "")
            if re.fullmatch(r"[0-9a-f]{7,}", started_for) and not commit.startswith(started_for):
                return None  # the job has checked out something else, such as a pull request's head
            return re.sub(r"^(refs/heads/|(refs/remotes/)?origin/)", "", branch)
    return None


def _default_branch(top: Path) -> str | None:
    from_ci = _github_event("repository", "default_branch")
    if from_ci := from_ci or _first_set(("CI_DEFAULT_BRANCH", "BUILDKITE_PIPELINE_DEFAULT_BRANCH")):
        return str(from_ci)
    listed = _git(top, "for-each-ref", "--format=%(refname) %(symref)", "refs/remotes/origin/HEAD", "refs/heads")
    if remote := re.search(r"(?m)^refs/remotes/origin/HEAD refs/remotes/origin/(\S+)$", listed):
        return remote[1]
    branches = re.findall(r"(?m)^refs/heads/(\S+)", listed)
    if usual := next((name for name in ("main", "master", "trunk") if name in branches), None):
        return usual
    # A CI's clone, or one made with --single-branch, has only the branch under test, which says nothing of the default.
    if len(branches) != 1 or _first_set(("CI", *_BRANCHES, *_REVIEW_BRANCHES)):
        return None
    return str(branches[0]) if "*" in _git(top, "config", "--default=*", "--get", "remote.origin.fetch") else None


def _ci_url() -> str | None:
    with contextlib.suppress(KeyError):
        return "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}".format_map(os.environ)
    return _first_set(_RUN_LINKS)


def packages() -> dict[str, str]:
    return installed(sys.version, sys.path)
