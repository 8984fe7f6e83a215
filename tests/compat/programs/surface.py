"""Prints the public surface of whichever tree runs it, found without naming an internal module.

Each part has what it `offers`, as a list of facts, and what it `requires` of a caller, as pairs of an owner
(one of the facts) and a name.
"""

import dataclasses
import enum
import inspect
import json
import pkgutil
import runpy
import sys
import typing
from importlib import import_module

import typer
from prometheus_client import REGISTRY
from prometheus_client.metrics import MetricWrapperBase
from pydantic_settings import BaseSettings

import finer
from finer import client

PROTOCOL_METHODS = ("__init__", "__enter__", "__exit__", "__aenter__", "__aexit__")


class Part:
    def __init__(self):
        self.offers, self.requires = [], []

    def offer(self, owner, facts=()):
        self.offers += [owner, *(f"{owner}: {fact}" for fact in facts)]


def commands(part):
    apps = []
    typer.Typer.__call__ = lambda app, *_, **__: apps.append(app)
    sys.argv = ["finer"]
    runpy.run_module("finer", run_name="__main__")
    add_command(part, "finer", typer.main.get_command(apps[0]))


def add_command(part, path, command):
    part.offer(path)
    hints = typing.get_type_hints(inspect.unwrap(command.callback)) if command.callback else {}
    position = 0
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            names = [f"argument {(position := position + 1)}"]
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
        variables = [parameter.envvar] if isinstance(parameter.envvar, str) else parameter.envvar or []
        facts = ["is a switch" if getattr(parameter, "is_flag", False) else "takes a value"]
        facts += ["repeats"] * (parameter.multiple or parameter.nargs == -1)
        facts += [f"reads ${variable}" for variable in variables]
        facts += [f"may be {choice}" for choice in literals(hints.get(parameter.name))]
        for name in names:
            part.offer(f"{path} {name}", facts)
        if parameter.required:
            part.requires.append((path, names[0]))
    for name, branch in getattr(command, "commands", {}).items():
        add_command(part, f"{path} {name}", branch)


def settings(part):
    """Each settings file's keys, under the prefix of its environment variables."""
    for kind in subclasses(BaseSettings):
        if (prefix := kind.model_config["env_prefix"]).startswith("FINER_"):
            part.offer(prefix, [f"nests with {kind.model_config['env_nested_delimiter']}"])
            add_table(part, prefix, schema := kind.model_json_schema(), schema.get("$defs", {}))


def add_table(part, path, table, definitions):
    part.requires += [(path, key) for key in table.get("required", ())]
    for key, field in table.get("properties", {}).items():
        for form in field.get("anyOf", [field]):
            form = definitions.get(form.get("$ref", "").rpartition("/")[2], form)
            choices = form.get("enum") or ([form["const"]] if "const" in form else [])
            part.offer(f"{path} {key}", [f"may be {choice}" for choice in choices])
            add_table(part, f"{path} {key}", form, definitions)


def subclasses(kind):
    return [found for child in kind.__subclasses__() for found in (child, *subclasses(child))]


def metrics(part):
    """Those defined at import, whether or not they have a sample yet. The others show only in a scrape."""
    for metric in REGISTRY._collector_to_names:
        if isinstance(metric, MetricWrapperBase):
            (family,) = metric.collect()
            values = {f"{label}={value}" for s in family.samples for label, value in s.labels.items()}
            # One label more would split each series in several, so the set is one fact.
            part.offer(family.name, [family.type, f"labels {sorted(metric._labelnames)}", *values])


def python_client(part):
    for name in client.__all__:
        value = getattr(client, name)
        part.offer(name)
        if typing.is_typeddict(value):
            part.requires += [(name, key) for key in value.__required_keys__]
            for key, hint in typing.get_type_hints(value).items():
                part.offer(f"{name}.{key}", [f"may be {choice}" for choice in literals(hint)])
        elif inspect.isclass(value):
            add_class(part, name, value)
        elif callable(value):
            add_function(part, name, value)


def literals(hint):
    if isinstance(hint, enum.EnumType):
        return [member.value for member in hint]
    if typing.get_origin(hint) is typing.Literal:
        return typing.get_args(hint)
    return [choice for inner in typing.get_args(hint) for choice in literals(inner)]


def add_class(part, name, kind):
    part.offer(name, [f"is a {base.__name__}" for base in kind.__mro__ if base.__module__ == "builtins"])
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        part.offer(f"{name}.{field.name}")
    for member, value in inspect.getmembers(kind):
        if inspect.isfunction(value) and (member in PROTOCOL_METHODS or not member.startswith("_")):
            add_function(part, f"{name}.{member}", value)
        elif isinstance(value, property) and not member.startswith("_"):
            part.offer(f"{name}.{member}")


def add_function(part, name, function):
    awaited = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    part.offer(name, ["is asynchronous" if awaited else "is synchronous"])
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            part.offer(name, [f"takes {parameter.kind.description} arguments"])
            continue
        facts = [f"is at position {position}"] * (parameter.kind != parameter.KEYWORD_ONLY)
        facts += ["is a keyword"] * (parameter.kind != parameter.POSITIONAL_ONLY)
        if parameter.default is parameter.empty:
            part.requires.append((name, parameter.name))
        else:
            facts.append(f"defaults to {parameter.default!r}")
        part.offer(f"{name}({parameter.name})", facts)


for module in pkgutil.walk_packages(finer.__path__, "finer."):
    if not module.name.endswith("__main__"):
        try:
            import_module(module.name)
        except ModuleNotFoundError as error:  # an extra that is not installed
            if error.name.startswith("finer"):
                raise

surface = {}
for extract in (commands, settings, metrics, python_client):
    extract(part := Part())
    surface[extract.__name__] = vars(part)
print(json.dumps(surface))
