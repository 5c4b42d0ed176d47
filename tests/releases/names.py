"""The names that users' programs rely on, as docs/compatibility.md lists them."""

import inspect

import typer

from sidecar import sdk
from sidecar.cli.main import app
from sidecar.config.load import sections_of
from sidecar.config.settings import Settings
from sidecar.metrics import catalog


def public_names(openapi):
    return {
        *_commands(typer.main.get_command(app), "sidecar"),
        *_settings(Settings, "setting "),
        *_routes(openapi),
        *_metrics(),
        *_functions(),
    }


def _commands(command, path):
    yield path
    for parameter in command.params:
        yield from (f"{path} {flag}" for flag in parameter.opts if flag.startswith("-"))
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{path} {name}")


def _settings(section, prefix):
    for name, field in section.model_fields.items():
        yield prefix + name
        for inner in sections_of(field.annotation):
            yield from _settings(inner, f"{prefix}{name}.")


def _routes(openapi):
    for path, methods in openapi["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield route
            yield from (f"{route} {each['name']}" for each in operation.get("parameters", ()))


def _metrics():
    for metric in catalog.ALL:
        yield f"{metric.kind} {metric.name}"
        yield from (f"label {metric.name} {name}" for name in (*metric.labels, *metric.fixed))


def _functions():
    for name in sdk.__all__:
        yield f"sdk.{name}"
        parameters = inspect.signature(getattr(sdk, name)).parameters.values()
        for place, each in enumerate(parameters):
            yield f"sdk.{name} {each.name}"
            if each.kind != each.KEYWORD_ONLY:
                yield f"sdk.{name} {each.name} in place {place}"
