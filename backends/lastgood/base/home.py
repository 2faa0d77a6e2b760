"""Where lastgood keeps its own files on this machine."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Home:
    """lastgood's three folders, and the paths of the files in them."""

    config: Path
    state: Path
    cache: Path

    @classmethod
    def at(cls, folder: Path) -> "Home":
        folder = folder.expanduser().absolute()
        return cls(folder, folder, folder / "cache")

    @classmethod
    def default(cls) -> "Home":
        if folder := os.environ.get("LASTGOOD_HOME"):
            return cls.at(Path(folder))
        import platformdirs

        folders = platformdirs.PlatformDirs("lastgood")
        return cls(folders.user_config_path, folders.user_state_path, folders.user_cache_path)

    @property
    def folders(self) -> tuple[Path, Path, Path]:
        return self.config, self.state, self.cache

    @property
    def settings_file(self) -> Path:
        return self.config / "lastgood.toml"

    @property
    def hosted_folder(self) -> Path:
        """Holds one folder for each agent that this machine backs up."""
        return self.state / "hosted"

    def keyring_file(self, agent: str) -> Path:
        return self.config / "keys" / f"{agent}.identity"

    def briefed_file(self, agent: str) -> Path:
        return self.state / "briefed" / f"{agent}.json"

    def incident_report(self, agent: str, restore_id: str) -> Path:
        return self.state / "reports" / f"{agent}-{Path(restore_id).name}.md"

    def lock_file(self, agent: str, activity: str) -> Path:
        return self.state / "locks" / f"{agent}.{activity}"
