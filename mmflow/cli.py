"""The command line. Each command imports what it needs when it runs, which keeps --help quick."""

import atexit
import json
import os
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import mmflow
from mmflow.core.errors import printable
from mmflow.core.machine import collect_garbage_lazily

if TYPE_CHECKING:
    from mmflow.config.project import Project

app = typer.Typer(
    help="Raw corpora to tracked, comparable models. In a project, `dvc repro` runs every stage.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
ModelDir = Annotated[Path, typer.Argument(help="Such as results/EXPERIMENT/LABEL.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run the Python that a model from elsewhere carries.")
]
Shards = Annotated[bool, typer.Option(help="Bring the shards back too, which DVC expects.")]


def _project() -> "Project":
    from mmflow.config.project import Project

    return Project()


def _print_json(value: Any) -> None:
    print(printable(json.dumps(value, ensure_ascii=False)), flush=True)


def _files_and_options(arguments: list[str]) -> tuple[list[Path], dict[str, Any]]:
    """Part files from `--NAME VALUE` and `--NAME=VALUE`. A repeated option gives a list."""
    files, remaining = [], iter(arguments)
    options: dict[str, list[str]] = {}
    for argument in remaining:
        if not argument.startswith("--"):
            files.append(Path(argument))
            continue
        name, sign, given = argument[2:].partition("=")
        if (value := given if sign else next(remaining, None)) is None:
            raise typer.BadParameter(f"--{name} needs a value.")
        options.setdefault(name.replace("-", "_"), []).append(value)
    return files, {name: values if values[1:] else values[0] for name, values in options.items()}


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"mmflow {mmflow.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def init(
    folder: Path,
    pipeline: Annotated[str | None, typer.Option(help="A corpus; the demo by default.")] = None,
    data: Annotated[
        str | None, typer.Option(help="That corpus or your own table, as a path or a bucket's URL.")
    ] = None,
    target: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="What to predict. Repeatable.")
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Such as the speaker. No split divides one."),
    ] = None,
    task: Annotated[
        str | None, typer.Option(help="classify or regress. By default, as suits the target.")
    ] = None,
) -> None:
    """Make a ready DVC project. With --target, it is a study of which inputs tell that column."""
    from mmflow.commands.init import init

    init(folder, pipeline, data, target or (), group, task)


@app.command()
def check() -> None:
    """Find mistakes in params.yaml, and say what will run again and why."""
    from mmflow.commands.check import check

    check(_project())


@app.command()
def inspect(dataset: str) -> None:
    """Describe a prepared dataset, and draw a few examples."""
    from mmflow.commands.inspect import inspect

    inspect(_project(), dataset)


@app.command(context_settings={"ignore_unknown_options": True})
def predict(
    model_dir: ModelDir,
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[FILES]...")] = None,
    text: Annotated[list[str] | None, typer.Option(help="A text to classify. Repeatable.")] = None,
    named: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="NAME=VALUE", help="An input or a column. Repeatable."),
    ] = None,
    reference: Annotated[Path | None, typer.Option(help="A file to compare each one with.")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the media it makes.")] = None,
    show_options: Annotated[
        bool, typer.Option("--options", help="List the further options of this model, and exit.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Print one JSON line for each raw input. A model's task can add options of its own."""
    predictor, failures = mmflow.load(model_dir, trust_code=trust_code), []
    if show_options:
        lines = [f"--{name}  {meaning}" for name, meaning in predictor.options().items()]
        return print("\n".join(lines) or "This model has no further options.")
    files, options = _files_and_options(arguments or [])
    predictor.require_options(options)
    inputs = predictor.pair_up(files, text or [], named or [])
    for prediction in predictor.stream(inputs, reference, out, **options):
        _print_json(prediction)
        if "error" in prediction:
            failures.append(prediction["error"])
    if failures:
        raise mmflow.MmflowError("\n".join(failures))


@app.command()
def retrieve(
    model_dir: ModelDir,
    query: str,
    candidates: list[str],
    at: Annotated[
        float | None, typer.Option(help="The second of a video whose frame is looked for.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Rank candidates by their likeness to a query. Each is a file, or a text in quotes."""
    predictor = mmflow.load(model_dir, trust_code=trust_code)
    asked, *others = map(predictor.file_or_text, [query, *candidates])
    options = {} if at is None else {"at": at}
    for prediction in predictor.retrieve(asked, others, **options):
        _print_json(prediction)


@app.command()
def evaluate(
    model_dir: ModelDir,
    dataset: str,
    split: Annotated[str | None, typer.Option(help="By default test, or else all.")] = None,
    seen_groups: Annotated[
        bool, typer.Option("--seen-groups", help="Score groups that the model learned from too.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Score a trained model on a prepared dataset."""
    from mmflow.commands.evaluate import evaluate

    predictor = mmflow.load(model_dir, trust_code=trust_code)
    _print_json(evaluate(predictor, dataset, split, seen_groups))


@app.command()
def export(model_dir: ModelDir, file: Path, trust_code: TrustCode = False) -> None:
    """Write a model as an ONNX file that takes raw inputs, such as a waveform."""
    mmflow.load(model_dir, trust_code=trust_code).export(file)


@app.command()
def submit(
    address: Annotated[str, typer.Option(help="The head's dashboard, as in http://HEAD:8265.")],
    detach: Annotated[bool, typer.Option("--detach", help="Return once it is submitted.")] = False,
    attach: Annotated[str | None, typer.Option(metavar="JOB", help="Follow this job.")] = None,
    stop: Annotated[str | None, typer.Option(metavar="JOB", help="End this job.")] = None,
    shards: Shards = True,
) -> None:
    """Run the pipeline on a Ray cluster, and bring the results back."""
    if detach + bool(attach) + bool(stop) > 1:
        raise typer.BadParameter("Give only one of --detach, --attach and --stop.")
    from mmflow.cluster.jobs import Jobs

    if stop:
        return Jobs(address).stop(stop)
    from mmflow.commands import submit as command

    if attach:
        command.attach(_project(), Jobs(address), attach, shards)
    else:
        command.submit(_project(), address, detach, shards)


@app.command()
def fetch(job: str, shards: Shards = True) -> None:
    """Bring a finished job's results back from MMFLOW_STORAGE. The cluster may be gone."""
    from mmflow.commands.job import fetch

    fetch(_project(), job, shards)


@app.command()
def job(name: str) -> None:
    """What a Ray job runs: `dvc repro`, with its results left in MMFLOW_STORAGE."""
    from mmflow.commands.job import run_job

    run_job(name)


@app.command()
def redo(
    run: Annotated[bool, typer.Option(help="With --no-run, leave it to the next run.")] = True,
) -> None:
    """Run the whole pipeline again, reusing nothing from any cache or shared storage."""
    from mmflow.commands.redo import redo

    redo(_project(), run)


@app.command()
def prune() -> None:
    """Delete cached shards and fits that params.yaml no longer uses."""
    from mmflow.commands.prune import prune

    prune(_project())


@app.command()
def fingerprint() -> None:
    """Stage: hash the code and files that each later stage uses."""
    from mmflow.stages.fingerprint import fingerprint

    fingerprint(_project())


@app.command()
def generate(name: Annotated[str | None, typer.Argument(help="All, by default.")] = None) -> None:
    """Stage: write demo corpora."""
    from mmflow.stages.generate import generate

    project = _project()
    for each in [name] if name else project.names("generate"):
        generate(project, each)


@app.command()
def prepare(dataset: str) -> None:
    """Stage: turn a raw corpus into Arrow shards."""
    from mmflow.stages.prepare import prepare

    prepare(_project(), dataset)


@app.command()
def train(
    experiment: str,
    debug: Annotated[
        bool, typer.Option("--debug", help="Fit a few examples in this process; keep nothing.")
    ] = False,
    model: Annotated[str | None, typer.Option(help="With --debug: only this label.")] = None,
) -> None:
    """Stage: fit and score an experiment's models."""
    if model and not debug:
        raise typer.BadParameter("--model goes with --debug. Finished fits are reused in any case.")
    from mmflow.stages import train as stage

    if debug:
        stage.debug(_project(), experiment, model)
    else:
        stage.train(_project(), experiment)


@app.command()
def report() -> None:
    """Stage: write results/report.html, and bring MLflow up to date."""
    from mmflow.stages.report import report

    report(_project())


def main() -> None:
    """Run the command line, and turn a mistake that the user can mend into one message."""
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's Ctrl-C
    collect_garbage_lazily()
    succeeded = threading.Event()
    atexit.register(_leave_at_once, succeeded)  # the first to be registered runs last
    try:
        app(prog_name="mmflow")
    except (mmflow.MmflowError, OSError) as error:
        sys.exit(printable(f"Error: {error}"))
    except SystemExit as ending:
        if not ending.code:
            succeeded.set()
        raise


def _leave_at_once(succeeded: threading.Event) -> None:
    """All is cleaned up by now, and unloading torch would take another half second."""
    if succeeded.is_set():
        sys.stdout.flush()
        os._exit(0)
