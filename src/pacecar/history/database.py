"""Opens the history database: SQLite in the home, or what PACECAR_DB names."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote
from zlib import crc32

import sqlalchemy as sa

from pacecar.core import database_url
from pacecar.core.errors import ConfigError, PacecarError
from pacecar.core.terminal import one_line
from pacecar.history import schema
from pacecar.store import home

T = TypeVar("T")

_TIMEOUT_SECONDS = 60  # for a lock or a silent server
_POSTGRES = {"connect_timeout": 5, "tcp_user_timeout": _TIMEOUT_SECONDS * 1000, "keepalives_idle": 20}
# A prepared statement belongs to a session, which PgBouncer lends to other clients between transactions.
_NOTHING_PREPARED = {"prepare_threshold": None}
_migrating = threading.Lock()  # Alembic keeps its context in globals


class HistoryUnreachable(PacecarError):
    """The database cannot be used now, but may be back later."""


class History:
    """An open database, safe to share among threads. Its failures raise HistoryUnreachable, without the password."""

    def __init__(self) -> None:
        url = _url()
        self.sqlite = url.get_backend_name() == "sqlite"
        self.shown = database_url.shown() or str(url.database)
        self._secrets = {
            form for text in database_url.passwords() for form in (text, unquote(text), *text.split("@")) if form
        }
        self._held = threading.local()  # the connection of this thread's transaction
        postgres = {key: value for key, value in _POSTGRES.items() if key not in url.query} | _NOTHING_PREPARED
        options = {"timeout": _TIMEOUT_SECONDS} if self.sqlite else postgres
        try:
            # Transactions are begun by hand on SQLite, whose driver would begin them too late to lock.
            dialect_options = {"isolation_level": "AUTOCOMMIT"} if self.sqlite else {"pool_pre_ping": True}
            self._engine = sa.create_engine(url, connect_args=options, hide_parameters=True, **dialect_options)
        except ImportError:
            raise ConfigError(
                "PACECAR_DB names PostgreSQL, which needs pacecar's extra `postgres` (psycopg)."
            ) from None
        try:
            self._ensure_schema()
        except BaseException:
            self.close()
            raise

    @contextlib.contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Open a connection. Inside `writing` it is the transaction's: a second could wait for ever in a full pool."""
        held = getattr(self._held, "connection", None)
        try:
            with contextlib.nullcontext(held) if held else self._engine.connect() as connection:
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            message = str(getattr(error, "orig", error)).partition("\n")[0]
            for secret in sorted(self._secrets, key=len, reverse=True):
                message = message.replace(secret, "***")
            if self.sqlite and re.search("malformed|not a database", message):
                raise self.damaged(message) from None
            raise HistoryUnreachable(
                f"The history at {self.shown} cannot be used: {one_line(message).removesuffix('.')}."
            ) from None

    def damaged(self, how: str) -> HistoryUnreachable:
        fix = "To save what can be read, and add the stored batches, run `pacecar doctor --rebuild-history`"
        return HistoryUnreachable(f"The history at {self.shown} is damaged ({one_line(how)}). {fix}.")

    @contextlib.contextmanager
    def writing(self, *subject: str) -> Iterator[sa.Connection]:
        """Open a transaction. Writers of one subject take turns, across releases too, so never rename a subject."""
        with self.reading() as connection, self._holding(connection):
            if not self.sqlite:
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{_TIMEOUT_SECONDS}s'")
                self.take_turn(connection, *subject)
                yield connection
                connection.commit()
                return
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            try:
                yield connection
                connection.exec_driver_sql("COMMIT")
            except BaseException:
                with contextlib.suppress(sa.exc.DBAPIError):
                    connection.exec_driver_sql("ROLLBACK")
                raise

    def take_turn(self, connection: sa.Connection, *subject: str) -> None:
        """Add a subject to an open transaction. On SQLite, a transaction has the whole database already."""
        if not self.sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(crc32(repr(subject).encode(errors="replace")))))

    @contextlib.contextmanager
    def _holding(self, connection: sa.Connection) -> Iterator[None]:
        assert not getattr(self._held, "connection", None), "transactions do not nest"
        self._held.connection = connection
        try:
            yield
        finally:
            self._held.connection = None

    def fetch(self, kind: Callable[..., T], query: sa.Select[Any]) -> list[T]:
        """Return the query's rows as instances of `kind`, whose fields are the query's columns, in order."""
        with self.reading() as connection:
            return [kind(*row) for row in connection.execute(query)]

    def first(self, kind: Callable[..., T], query: sa.Select[Any]) -> T | None:
        return next(iter(self.fetch(kind, query.limit(1))), None)

    def close(self) -> None:
        self._engine.dispose()

    def _ensure_schema(self) -> None:
        with self.reading() as connection:
            version = _version(connection)
        if not version:
            with self.writing("schema") as connection:  # another process may have been quicker
                version = _version(connection) or _create(connection)
        if version == schema.VERSION:
            return
        if not re.fullmatch(r"\d{4}", version):  # MLflow and Optuna use Alembic too
            raise ConfigError(f"The database at {self.shown} is another program's. History needs one of its own.")
        if version > schema.VERSION:
            raise ConfigError(f"The history at {self.shown} was written by a newer pacecar. Upgrade pacecar to use it.")
        with self.writing("schema") as connection:
            migrate(connection)


@contextlib.contextmanager
def connected() -> Iterator[History]:
    with contextlib.closing(History()) as history:
        yield history


def insert(connection: sa.Connection, table: sa.Table, rows: list[Any]) -> None:
    names = [field.name for field in dataclasses.fields(rows[0])] if rows else []
    for start in range(0, len(rows), 1000):
        connection.execute(
            table.insert(), [{name: getattr(row, name) for name in names} for row in rows[start : start + 1000]]
        )


def replace(connection: sa.Connection, table: sa.Table, row: Any) -> None:
    """Insert the row, in place of any that has its primary key."""
    connection.execute(table.delete().where(*(column == getattr(row, column.name) for column in table.primary_key)))
    insert(connection, table, [row])


def migrate(connection: sa.Connection) -> None:
    """Run the migrations that the database has not had, in the caller's transaction."""
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    with _migrating:
        command.upgrade(settings, "head")


def _create(connection: sa.Connection) -> str:
    """Make the tables and stamp them as Alembic would. Importing Alembic costs more than all the rest."""
    schema.metadata.create_all(connection, checkfirst=False)  # a table that is there already is not ours
    connection.exec_driver_sql(
        "CREATE TABLE IF NOT EXISTS alembic_version"
        " (version_num VARCHAR(32) NOT NULL, CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num))"
    )
    connection.execute(sa.text("INSERT INTO alembic_version VALUES (:version)"), {"version": schema.VERSION})
    return schema.VERSION


def _version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def sqlite_file() -> Path | None:
    return Path(url.database) if (url := _url()).get_backend_name() == "sqlite" and url.database else None


def _url() -> sa.URL:
    given = database_url.configured()
    examples = "Write it like postgresql://user:password@host/name, or sqlite:////path/history.db"
    if not given:
        home.make("batches")
        return sa.URL.create("sqlite", database=str(home.home() / "history.db"))
    try:
        url = sa.make_url(f"sqlite:///{os.path.expanduser(given)}" if given[0] in "/~" else given)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError(f"PACECAR_DB is not a database's URL. {examples}.") from None
    if url.drivername.partition("+")[0] in ("postgres", "postgresql"):
        if "@" in (url.host or ""):
            raise ConfigError("The password in PACECAR_DB holds an @. Write that as %40.")
        return url.set(drivername="postgresql+psycopg")
    if url.drivername != "sqlite" or not os.path.isabs(url.database or ""):
        raise ConfigError(f"PACECAR_DB must name PostgreSQL, or an SQLite file by its whole path. {examples}.")
    return url
