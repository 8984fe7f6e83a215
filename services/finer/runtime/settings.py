"""Settings files: TOML, checked against a pydantic model, and overridden by the environment."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from zoneinfo import ZoneInfo

import tomlkit
from pydantic import AfterValidator, BaseModel, BeforeValidator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from finer_core.decoding import read_toml_text
from finer_core.errors import FinerError
from finer_core.records import refusing

# TOML has no null, so an empty string stands for "not set".
OptionalPath = Annotated[Path | None, BeforeValidator(lambda value: value or None)]


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError('not an IANA time zone that this host knows, such as "Europe/Oslo"') from None
    return name


ZoneName = Annotated[str, AfterValidator(_known_zone)]


class Settings(BaseSettings):
    """The base class of a settings file's contents.

    A subclass sets `env_prefix`; then PREFIX_TABLE__KEY in the environment overrides the file.
    """

    model_config = SettingsConfigDict(
        frozen=True, extra="forbid", env_nested_delimiter="__", hide_input_in_errors=True
    )

    format: Literal[1] = 1

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Take values from the environment first and then the file, and never from .env or secret files."""
        return env_settings, init_settings


S = TypeVar("S", bound=Settings)


def load_settings(kind: type[S], path: Path) -> S:
    """Read a TOML file and the environment as `kind`. Raises FinerError if it is empty or invalid."""
    text = read_toml_text(path)
    if not text.strip():
        raise FinerError(f"{path}: is empty, as a failed copy leaves a file. Restore it.")
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise FinerError(f"{path}: not valid TOML: {error}. Correct that line.") from None
    return _checked(kind, values, path)


def render_settings(kind: type[S], values: dict[str, Any], assignments: Sequence[str] = ()) -> bytes:
    """Return a new TOML file that sets `values` and each TABLE.KEY=VALUE, with the defaults as comments."""
    values = {"format": 1, **values}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        *tables, key = name.strip().split(".")
        table = values
        for part in tables:
            table = table.setdefault(part, {}) if isinstance(table, dict) else table
        if not equals or not isinstance(table, dict):
            raise FinerError(f"--set {assignment}: write KEY=VALUE or TABLE.KEY=VALUE.")
        try:
            table[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            table[key] = text
    _checked(kind, values, "the new settings")
    return "\n".join([*_table(kind, values, prefix=""), ""]).encode()


def _checked(kind: type[S], values: dict[str, Any], path: object) -> S:
    where = f"there or in the {kind.model_config['env_prefix']}* environment variables"
    with refusing(f"{path}: ", f". Correct it {where}; docs/settings.md lists every setting."):
        return kind(**values)


def _table(kind: type[BaseModel], values: dict[str, Any], *, prefix: str) -> list[str]:
    lines: list[str] = []
    tables: list[str] = []
    for name, field in kind.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            tables += ["", f"[{prefix}{name}]"]
            tables += _table(field.annotation, values.get(name, {}), prefix=f"{prefix}{name}.")
            continue
        if field.description:
            lines.append(f"## {field.description}")
        if name in values:
            lines.append(f"{name} = {_toml(values[name])}")
        else:
            default = field.get_default(call_default_factory=True)
            lines.append(f"# {name} = {_toml('' if default is None else default)}")
    return lines + tables


def _toml(value: Any) -> str:
    if isinstance(value, tuple | list | frozenset):
        return f"[{', '.join(map(_toml, value))}]"
    return str(tomlkit.item(value if isinstance(value, bool | int | float) else str(value)).as_string())
