"""The further names that symbolic links give to the files of a dataset."""

from dataclasses import dataclass, field


@dataclass
class DirectoryLinks:
    """Links to directories that are listed under another name. All names are relative to the dataset root."""

    link_names_by_target: dict[str, list[str]] = field(default_factory=dict)

    def add_link(self, link_name: str, target_name: str) -> None:
        self.link_names_by_target.setdefault(target_name, []).append(link_name)

    def list_aliases(self, name: str) -> list[str]:
        """Return the names of the file `name` through each link to one of its ancestors."""
        parts = name.split("/") if self.link_names_by_target else []
        return [
            "/".join([link_name, *parts[length:]])
            for length in range(1, len(parts))
            for link_name in self.link_names_by_target.get("/".join(parts[:length]), ())
        ]
