"""One record in a versioned JSON file of its own, which a unit's condition can test for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from autoosd.errors import AutoosdError, refuse_newer
from autoosd.host import files
from autoosd.schema import M, SchemaError, parse_json

_VERSION = 1


@dataclass(frozen=True)
class Document(Generic[M]):
    path: Path
    model: type[M]
    private: bool = False

    def load(self) -> M | None:
        try:
            data = parse_json(self.path.read_bytes())
            refuse_newer(self.path, data, _VERSION)
            return self.model.load(data)
        except FileNotFoundError:
            return None
        except SchemaError as error:
            raise AutoosdError(f"{self.path} is damaged ({error})", "delete it") from None

    def save(self, record: M) -> None:
        (files.write_secret if self.private else files.write_text)(self.path, record.dump_json())

    def delete(self) -> None:
        if self.path.exists():
            self.path.unlink()
            files.sync(self.path.parent)
