"""MODEL and `compile`'s keywords as flags, which every command that takes a model shares."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from planish.base.errors import InputError, ModelError, PlanishError, suggestion
from planish.cli.feeds import describe_type, feed_paths, named_feeds
from planish.cli.outputs import Outputs
from planish.cli.terminal import showing_progress

if TYPE_CHECKING:
    from planish.frontends.contents import Contents
    from planish.frontends.request import Frontend, Request
    from planish.program import Program
    from planish.targets.base import Options


def _flag(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


@dataclass(frozen=True)
class Model:
    name: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A .onnx, .tflite, .keras, .ps1, .mlir or .planish file, hf://OWNER/REPO/FILE, or file.py:function.",
        ),
    ]
    target: Annotated[str, _flag("--target", "NAME", "cpu, or another that 'planish targets' lists.")] = "cpu"
    types: Annotated[list[str] | None, _flag("--type", "NAME=TYPE", "An input's type, as in x=f32[1,128,T].")] = None
    weights: Annotated[Path | None, _flag("--weights", "FILE", "Inputs to fix, in a .npz or .safetensors.")] = None
    outputs: Annotated[list[str] | None, _flag("--outputs", "NAME", "Return this value instead; repeatable.")] = None
    entry: Annotated[str | None, _flag("--entry", "NAME", "The function to compile, if there are several.")] = None
    threads: Annotated[int | None, _flag("--threads", "N", "Default: all the cores that may be used.")] = None
    fusion: Annotated[str, _flag("--fusion", "MODE", "none, runs or full (the default).")] = "full"
    precision: Annotated[str, _flag("--precision", "MODE", "strict, default or fast.")] = "default"
    quantize: Annotated[str | None, _flag("--quantize", "FORMAT", "Store the weights in f16, int8 or int4.")] = None
    cpu: Annotated[str | None, _flag("--cpu", "NAME", "The processor to compile for, such as x86-64-v3.")] = None
    architecture: Annotated[Path | None, _flag("--architecture", "FILE", "A CGRA, described in YAML.")] = None
    crouton: Annotated[list[str] | None, _flag("--crouton", "NAME=AXIS", "For hexagon: a tensor in croutons.")] = None
    local_memory: Annotated[int | None, _flag("--local-memory", "BYTES", "For hexagon: the VTCM to use.")] = None
    cache: Annotated[bool, typer.Option("--cache/--no-cache", help="Use the compile cache.")] = True

    @property
    def is_saved(self) -> bool:
        return self.name.endswith(".planish")

    @property
    def inputs(self) -> dict[str, str] | None:
        pairs = [text.partition("=") for text in self.types or ()]
        for name, equals, _ in pairs:
            if not equals:
                raise InputError(f"--type takes NAME=TYPE, as in x=f32[1,128,T], not '{name}'")
        return {name: type for name, _, type in pairs} or None

    @property
    def croutons(self) -> dict[str, int] | None:
        found = {}
        for text in self.crouton or ():
            name, _, axis = text.rpartition("=")
            if not name or not axis.removeprefix("-").isdecimal():
                raise InputError(f"--crouton takes a name and the axis of its channels, as in x=1, not '{text}'")
            found[name] = int(axis)
        return found or None

    def typed_by(self, files: list[str] | None) -> "Model":
        """Each input of a script or a Python function that has no type takes that of its feed."""
        is_script = self.name.lower().endswith(".ps1")
        if not files or not (is_script or self.python_file):
            return self
        from planish.compilation.arguments import make_request

        request = make_request(self.inputs, self.weights, self.outputs or None, self.entry)
        feeds = named_feeds(files)
        names = list(feeds)
        if is_script:
            frontend, _, _ = self.parts()
            names = frontend.untyped_inputs(request)  # type: ignore[attr-defined]
        untyped = [name for name in names if name in feeds and name not in (*request.types, *request.weights)]
        added = [f"{name}={describe_type(feeds[name])}" for name in untyped]
        return replace(self, types=[*(self.types or ()), *added])

    @property
    def python_file(self) -> str | None:
        file = self.name.rpartition(":")[0]
        return file if file.endswith(".py") else None

    def outputs_beside(self, files: list[str] | None, force: bool) -> Outputs:
        """Guards the files that the command line names. Add the program's `source_files` once it is compiled."""
        named = (Path(self.python_file or self.name), self.weights, self.architecture)
        return Outputs(force, [*filter(None, named), *feed_paths(files)])

    def source(self) -> Any:
        """What `planish.compile` takes as its model."""
        if self.name.endswith(".py"):
            raise InputError(f"{self.name}: name the function to compile, as in {self.name}:forward")
        return _python_object(self.python_file, self.name.rpartition(":")[2]) if self.python_file else self.name

    def program(self) -> "Program":
        """Compiled, or loaded if it is a .planish file."""
        import planish

        if self.is_saved:
            if self != Model(self.name, threads=self.threads, cache=self.cache):
                raise InputError(f"{self.name} is compiled already: only --threads applies to it")
            return planish.load(self.name, threads=self.threads)
        with showing_progress():
            return planish.compile(
                self.source(),
                target=self.target,
                inputs=self.inputs,
                weights=self.weights,
                outputs=self.outputs or None,
                entry=self.entry,
                threads=self.threads,
                fusion=self.fusion,
                precision=self.precision,
                quantize=self.quantize,
                cpu=self.cpu,
                architecture=self.architecture,
                croutons=self.croutons,
                local_memory=self.local_memory,
                cache=self.cache,
            )

    def parts(self) -> tuple["Frontend", "Request", "Options"]:
        """The arguments of `pipeline.compile_model`, for a command that looks inside a compilation."""
        from planish.frontends.contents import Contents

        opened, request, options = self.opened()
        return opened.frontend() if isinstance(opened, Contents) else opened, request, options

    def opened(self) -> tuple["Contents | Frontend", "Request", "Options"]:
        from planish.compilation.arguments import make_request, open_source

        if self.is_saved:
            raise InputError(f"{self.name} holds only the finished code: pass the model that it was built from")
        request = make_request(self.inputs, self.weights, self.outputs or None, self.entry)
        options = self.options()
        return open_source(self.source(), self.inputs, request, options), request, options

    def check_options(self, compared_with: str | None = None) -> None:
        from planish.targets import check_options

        check_options(self.options(), compared_with)

    def options(self) -> "Options":
        from planish.targets.base import Options

        architecture = str(self.architecture) if self.architecture else None
        options = Options(
            self.target, self.threads, self.fusion, self.precision, self.cpu, architecture, quantize=self.quantize
        )
        return replace(options, croutons=self.croutons, local_memory=self.local_memory)  # type: ignore[arg-type]


def takes_model(command: Callable[..., None]) -> Callable[..., None]:
    """Spreads a command's first parameter, a `Model`, into MODEL and the shared flags."""
    name, *flags = inspect.signature(Model).parameters.values()
    _, *own = inspect.signature(command).parameters.values()
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (name, *own, *flags)]

    @wraps(command)
    def gathered(**given: Any) -> None:
        model = Model(**{parameter.name: given.pop(parameter.name) for parameter in (name, *flags)})
        if "against" in given:  # a flag may be meant for the other side of a comparison
            model.check_options(given["against"])
        try:
            command(model.typed_by(given.get("files")), **given)
        except PlanishError:
            raise
        except Exception as error:
            lines = [at.lineno for at in traceback.extract_tb(error.__traceback__) if at.filename == model.python_file]
            if not lines:
                raise
            raise ModelError(f"{model.python_file}:{lines[-1]}: {type(error).__name__}: {error}") from None

    gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gathered


def _python_object(file: str, name: str) -> Any:
    if not Path(file).is_file():
        raise ModelError(f"{file}: cannot be read: No such file")
    sys.path.insert(0, str(Path(file).resolve().parent))  # as for a script, its neighbours can be imported
    try:
        defined = runpy.run_path(file, run_name=Path(file).stem)
    except PlanishError:
        raise
    except Exception as error:
        raise ModelError(f"{file}: importing it raised {type(error).__name__}: {error}") from None
    if name not in defined:
        known = (key for key, value in defined.items() if callable(value))
        raise InputError(f"{file} defines no '{name}'{suggestion(name, known)}")
    return defined[name]
