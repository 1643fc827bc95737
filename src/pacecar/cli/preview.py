"""Prints what `run --dry-run` would run and submit."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pacecar.cli import arguments
from pacecar.client.hosts import submit as on_host
from pacecar.client.submit import start
from pacecar.client.submit.start import Submission
from pacecar.core.folder import Folder
from pacecar.core.messages import read_command_input
from pacecar.core.units import plural
from pacecar.worker.drivers.command import argv_for


def show(submission: Submission, as_json: bool) -> None:
    plan, tasks = submission.plan, []
    for index, item in enumerate(submission.inputs(Folder(Path()), 0)):
        job, variables = plan.job(index), read_command_input(item.payload)["variables"]
        command = argv_for(job.command, job.env | variables) if isinstance(job.command, list) else job.command
        fields = {key: getattr(job, key) for key in ("cwd", "pool", "needs", "env", "timeout", "retries")}
        fields["gates"] = [getattr(gate, "text", gate) for gate in job.gates]
        fields |= {"search": asdict(job.search) | {"trials": job.stop - job.start}} if job.search else {}
        identity = {"index": index, "name": item.label, "run": command, "variables": variables}
        tasks.append({**identity, **fields, "resources": asdict(job.resources)})
    submitted = on_host.rendered(plan) if plan.host else start.rendered(plan)
    if as_json:
        arguments.print_json({"name": submission.name, "tasks": tasks, "requests": submitted})
        return
    arguments.say(f"{submission.name} would run {plural(len(tasks), 'task')}:")
    for task in (task for task in tasks if "search" not in task or task["index"] == plan.job(task["index"]).start):
        _show_task(task)
        if search := task.get("search"):
            aim = f"{'maximize' if search['better'] == 'higher' else 'minimize'} {search['objective']}"
            how = f"sampler: {search['sampler']}, prune: {search['prune']}"
            arguments.say(
                f"  one of {plural(search['trials'], 'trial')} over {', '.join(search['space'])}, to {aim} ({how})"
            )
    for name, text in submitted.items():
        arguments.say(f"\nFor each task of {name}, this would be submitted:\n\n{text.rstrip()}")


def _show_task(task: dict[str, Any]) -> None:
    after = f", after {', '.join(task['needs'])}" if task["needs"] else ""
    variables = " ".join(f"{key}={shlex.quote(value)}" for key, value in (task["env"] | task["variables"]).items())
    command = task["run"].splitlines() if isinstance(task["run"], str) else [shlex.join(task["run"])]
    arguments.say(f"\n{task['name']}  (on {task['pool']}{after})")
    arguments.say(
        "\n".join(f"  {line}" for line in (variables, *command, *(f"gate: {gate}" for gate in task["gates"])) if line)
    )
