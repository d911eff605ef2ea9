"""Finds out which journal to use, and opens its store. A store's module is imported only if it is chosen."""

import inspect
import os
import pkgutil

from atomic.journal.store import Store
from atomic.values.errors import InvalidConfig
from atomic.values.settings import Settings, atomic_home


def choose_journal(journal: str | os.PathLike[str] | None, settings: Settings) -> str:
    """Return the journal's location: the caller's choice, else the environment's, the settings' or the default."""
    chosen = journal or os.environ.get("ATOMIC_WORKFLOW_JOURNAL_PATH")
    if chosen:
        return os.fspath(chosen)
    for layer in settings.layers:
        if path := layer.get("workflows.journal.path", str):
            return str(path if "://" in path else atomic_home() / os.path.expanduser(path))
        if adapter := layer.get("workflows.journal.adapter", str):
            return f"adapter:{adapter}"
        if layer.get("workflows.journal.memory", bool):
            return ":memory:"
    return str(atomic_home() / "workflows/journal.sqlite")


def open_store(location: str, settings: Settings) -> Store:
    """Open the store at a location that `choose_journal` gave. Raises `InvalidConfig` if no store handles it."""
    if location.startswith("adapter:"):
        return _open_adapter(location.removeprefix("adapter:"), settings)
    lease_seconds = settings.get("workflows.leaseSeconds", float, 20.0)
    if lease_seconds <= 0:
        raise InvalidConfig("workflows.leaseSeconds must be more than 0.")
    if location.lower().startswith(("postgresql:", "postgres:")):
        try:
            from atomic.journal.postgres import PostgresStore
        except ImportError:
            raise InvalidConfig("A PostgreSQL journal needs: pip install 'atomic-runtime[postgres]'") from None
        return PostgresStore(location, lease_seconds)
    if "://" in location:
        raise InvalidConfig(f"No journal store handles {location.partition(':')[0]}:// addresses.")
    from atomic.journal.sqlite import SqliteStore

    return SqliteStore(location, lease_seconds)


def _open_adapter(name: str, settings: Settings) -> Store:
    try:
        factory = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidConfig(f"Cannot import the journal adapter {name!r}: {error}") from None
    options: dict[str, object] = settings.get("workflows.journal.options", dict, {})
    try:
        inspect.signature(factory).bind(**options)
    except TypeError as error:
        problem = f"Cannot call the journal adapter {name!r} with workflows.journal.options: {error}."
        raise InvalidConfig(problem) from None
    store: Store = factory(**options)
    return store
