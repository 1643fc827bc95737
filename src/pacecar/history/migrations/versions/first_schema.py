"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "batches",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("kind", sa.String(64), nullable=False),
        sa.Column("state", sa.String(64), nullable=False),
        sa.Column("passed", sa.Boolean, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("ended", sa.Double, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("official", sa.Boolean, nullable=False),
        sa.Column("smoke", sa.Boolean, nullable=False),
        sa.Column("oneshot", sa.Boolean, nullable=False),
        sa.Column("commit", sa.Text),
        sa.Column("dirty", sa.Boolean),
        sa.Column("branch", sa.Text),
        sa.Column("ci_url", sa.Text),
        sa.Column("root", sa.Text),
        sa.Column("recipe", sa.Text),
        sa.Column("labels", sa.Text, nullable=False),
        sa.Column("counts", sa.Text, nullable=False),
        sa.Column("gates", sa.Text, nullable=False),
        sa.Column("failures", sa.Text, nullable=False),
        sa.Column("warnings", sa.Text, nullable=False),
        sa.Column("packages", sa.String(64)),
        sa.Column("alerting", sa.Text, nullable=False),
        sa.Column("slot", sa.Double),
        sa.Column("announced", sa.Boolean, nullable=False),
    )
    op.create_table(
        "packages",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("versions", sa.Text, nullable=False),
    )
    op.create_table(
        "runs",
        sa.Column("batch", sa.String(64), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("key", sa.String(64), nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("state", sa.String(64), nullable=False),
        sa.Column("official", sa.Boolean, nullable=False),
        sa.Column("in_baseline", sa.Boolean, nullable=False),
        sa.Column("smoke", sa.Boolean, nullable=False),
        sa.Column("stable", sa.Boolean, nullable=False),
        sa.Column("commit", sa.Text),
        sa.Column("cause", sa.String(64)),
        sa.Column("reason", sa.Text),
        sa.Column("signature", sa.Text),
        sa.Column("regressed", sa.Boolean, nullable=False),
        sa.Column("noise", sa.Boolean, nullable=False),
        sa.Column("retried", sa.Boolean, nullable=False),
        sa.Column("seconds", sa.Double),
        sa.Column("pool", sa.Text),
        sa.Column("hardware", sa.Text),
        sa.Column("variables", sa.Text),
        sa.Column("overridden", sa.Boolean, nullable=False),
        sa.Column("dirty", sa.Boolean),
        sa.Column("setup", sa.String(64)),
        sa.Column("unofficial", sa.Text),
    )
    op.create_table(
        "details",
        sa.Column("batch", sa.String(64), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("metrics", sa.Text, nullable=False),
        sa.Column("measures", sa.Text, nullable=False),
        sa.Column("gates", sa.Text, nullable=False),
        sa.Column("params", sa.Text, nullable=False),
        sa.Column("times", sa.Text, nullable=False),
        sa.Column("attempts", sa.Text, nullable=False),
        sa.Column("curves", sa.Text, nullable=False),
        sa.Column("command", sa.Text),
        sa.Column("warnings", sa.Text, nullable=False),
    )
    op.create_table(
        "logs",
        sa.Column("batch", sa.String(64), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("attempt", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Column("head", sa.Integer, nullable=False),
        sa.Column("dropped", sa.Integer, nullable=False),
    )
    op.create_table(
        "waits",
        sa.Column("batch", sa.String(64), primary_key=True),
        sa.Column("pool", sa.Text, primary_key=True),
        sa.Column("day", sa.String(64), primary_key=True),
        sa.Column("weight", sa.Double, nullable=False),
        sa.Column("pairs", sa.Text, nullable=False),
        sa.Column("unknown", sa.Integer, nullable=False),
    )
    op.create_table(
        "acceptances",
        sa.Column("batch", sa.String(64), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("measure", sa.Text, primary_key=True),
        sa.Column("key", sa.String(64), nullable=False),
        sa.Column("value", sa.Double, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("who", sa.Text, nullable=False),
        sa.Column("note", sa.Text),
        sa.Column("seen", sa.Text, nullable=False),
    )
    op.create_table(
        "triages",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("job", sa.Text),
        sa.Column("signature", sa.Text, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("who", sa.Text, nullable=False),
        sa.Column("label", sa.Text),
        sa.Column("note", sa.Text),
        sa.Column("issue", sa.Text),
        sa.Column("muted", sa.Boolean, nullable=False),
    )
    op.create_table(
        "slots",
        sa.Column("schedule", sa.String(64), primary_key=True),
        sa.Column("moment", sa.Double, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("jobs", sa.Text, nullable=False),
        sa.Column("zone", sa.Text),
        sa.Column("state", sa.String(64), nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("owner", sa.Text),
        sa.Column("batch", sa.String(64)),
    )
    op.create_table(
        "watches",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("smoke", sa.Boolean, nullable=False),
        sa.Column("batch", sa.String(64), nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("told", sa.Text, nullable=False),
        sa.Column("missed", sa.Boolean, nullable=False),
        sa.Column("good_commit", sa.Text),
        sa.Column("bad_commit", sa.Text),
        sa.Column("thread", sa.String(64)),
        sa.Column("commit", sa.Text),
        sa.Column("signature", sa.Text),
    )
    op.create_table(
        "letters",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("recipient", sa.Text, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("content", sa.Text, nullable=False),
        sa.Column("suite", sa.Text),
        sa.Column("state", sa.String(64), nullable=False),
        sa.Column("tries", sa.Integer, nullable=False),
        sa.Column("refusals", sa.Integer, nullable=False),
        sa.Column("next_try", sa.Double, nullable=False),
        sa.Column("not_before", sa.Double, nullable=False),
        sa.Column("owner", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("receipt", sa.Text),
    )
    op.create_table(
        "snoozes",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("job", sa.Text, nullable=False),
        sa.Column("until", sa.Double, nullable=False),
    )
    op.create_table(
        "hunts",
        sa.Column("id", sa.String(64), primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("task", sa.Text, nullable=False),
        sa.Column("batch", sa.String(64), nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("thread", sa.String(64), nullable=False),
        sa.Column("state", sa.String(64), nullable=False),
        sa.Column("owner", sa.Text),
        sa.Column("runs", sa.Text, nullable=False),
        sa.Column("result", sa.Text),
    )
    op.create_index("batches_by_name", "batches", ["name", "created"])
    op.create_index("batches_by_time", "batches", ["created"])
    op.create_index("runs_by_task", "runs", ["key", "created"])
    op.create_index("runs_by_name", "runs", ["name", "created"])
    op.create_index("waits_by_day", "waits", ["day"])
    op.create_index("acceptances_by_task", "acceptances", ["key"])
    op.create_index("slots_by_name", "slots", ["name", "schedule"])
    op.create_index("watches_by_name", "watches", ["name"])
    op.create_index("letters_by_state", "letters", ["state"])
