"""Applies the user's keys and theme to the app."""

from pathlib import Path

from atomic.ui.connection import RuntimeHandle
from atomic.ui.terminal.theme import BUILT_IN, load_theme, theme_files
from atomic.ui.widgets.stack import ViewStack
from atomic.values.settings import Settings, agent_dir, read_config, write_config


class Preferences:
    """Reads and changes the settings that belong to the app itself."""

    def __init__(self, views: ViewStack, connection: RuntimeHandle) -> None:
        self._views = views
        self._connection = connection

    def load(self) -> None:
        """Read the keys, the alerts and the theme. A mistake in one is reported, and does not cost the others."""
        with self._views.reporting_errors():
            self._views.keys.read(agent_dir() / "keybindings.json")
        with self._views.reporting_errors():
            self._views.attention.alerts = Settings.load(Path.cwd()).get("terminalAlerts", bool, True)
        with self._views.reporting_errors():
            name = Settings.load(Path.cwd()).get("theme", str, "")
            if name:
                self._views.use_theme(load_theme(name, self._resource_folders))

    def theme_names(self) -> list[str]:
        """Return the names of the built-in themes, and of those in files."""
        return [*BUILT_IN, *theme_files(self._resource_folders())]

    def choose_theme(self, name: str) -> None:
        """Use a theme now, and record it in the user's settings."""
        self._views.use_theme(load_theme(name, self._resource_folders))
        path = agent_dir() / "settings.json"
        write_config(path, read_config(path) | {"theme": name})

    def _resource_folders(self) -> list[Path]:
        folders = list(Settings.load(Path.cwd()).folders)
        if self._connection.local:
            folders += self._connection.local.package_folders()
        return folders
