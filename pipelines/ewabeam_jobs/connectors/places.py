"""Where an `etl` or `stream` job reads and writes, checked so that none harms another."""

import os
from dataclasses import replace
from pathlib import Path

from ewabeam.errors import StateError, UsageError
from ewabeam.state.notes import Changes, Notes
from ewabeam.state.records import BACKFILL, OUTPUT
from ewabeam_jobs.connectors.events_place import with_events
from ewabeam_jobs.connectors.files.output import Output
from ewabeam_jobs.connectors.files.swap import is_swapping
from ewabeam_jobs.formats.files import find_files, is_url
from ewabeam_jobs.formats.stores import split_glob
from ewabeam_jobs.settings import Settings

_REJECT_START = b'{"source":'


def with_places(settings: Settings) -> Settings:
    """The settings with what they leave to the output filled in: format, rejects and late."""
    output = _output(settings)
    can_refold = output.is_folder and output.is_typed
    if settings.late == "refold" and not can_refold:
        raise UsageError("--late refold needs a Parquet folder or a Delta table as the output")
    _check_rejects(output)
    for flag, path in (("--state", settings.state_folder), ("--rejects", output.rejects)):
        if output.path and path.resolve().is_relative_to(output.path.resolve()):
            raise UsageError(f"{flag} {path} must lie outside the output")
    settings = replace(
        settings,
        output=str(output.url or output.path or settings.output or "-"),
        format=output.form,
        rejects=str(output.rejects),
        late=settings.late or ("refold" if settings.once and can_refold else "reject"),
        reading=replace(settings.reading, typed_times=output.is_typed),
    )
    if settings.source_kind == "files":
        _check_inputs(settings)
    return with_events(settings, output.path, output.rejects)


def own_paths(settings: Settings) -> list[Path]:
    """The files and folders that the job writes."""
    output = settings.output if _is_local_folder(settings) else None
    names = (output, settings.state_folder, settings.rejects, settings.summary)
    return [Path(name) for name in names if name]


def noted_output(settings: Settings) -> Changes:
    """Makes the output folder before the commit that notes it, so that only a mishap loses it."""
    if not _is_local_folder(settings):
        return {}
    Path(str(settings.output)).mkdir(parents=True, exist_ok=True)
    return {OUTPUT: settings.output}


def check_output_is_there(settings: Settings, notes: Notes) -> None:
    """Made anew, a folder that is only unmounted would hide the rows that went into it."""
    if not _is_local_folder(settings) or os.path.exists(folder := str(settings.output)):
        return
    noted = notes.get(OUTPUT) or notes.get(BACKFILL)
    if noted in (folder, os.path.realpath(folder)) and not is_swapping(notes):
        raise StateError(
            f"the output {folder} is gone, with the rows written so far: mount or restore it, "
            "or make an empty folder there to go on with the new rows alone"
        )


def _is_local_folder(settings: Settings) -> bool:
    return settings.sink_kind == "files" and not is_url(str(settings.output))


def _output(settings: Settings) -> Output:
    if settings.sink_kind != "files":
        if settings.format == "parquet":
            raise UsageError("standard output takes csv or jsonl: name a folder with -o")
        output = Output.of(None, "jsonl" if settings.sink else settings.format, settings.rejects)
    else:
        output = Output.of(settings.output, settings.format, settings.rejects)
        if not output.is_folder:
            raise UsageError(
                f"{settings.command} adds parts to a folder, not to the file {settings.output}"
            )
        if output.url and output.form != "delta":
            raise UsageError(
                f"on S3, {settings.command} writes only Delta tables, since no part can be "
                "swapped safely there: give --format delta"
            )
    if output.path or settings.rejects:
        return output
    return replace(output, rejects=settings.state_folder / "rejects.jsonl")


def _check_rejects(output: Output) -> None:
    if output.rejects.is_dir():
        raise UsageError(f"--rejects {output.rejects} is a folder; it must name a file")
    if output.rejects_named and output.rejects.is_file():
        with output.rejects.open("rb") as earlier:
            if not _REJECT_START.startswith(earlier.read(len(_REJECT_START))):
                raise UsageError(f"--rejects {output.rejects} holds something other than rejects")


def _check_inputs(settings: Settings) -> None:
    for name in filter(is_url, settings.inputs):
        read, written = split_glob(name)[0], f"{settings.output}/"
        if read.startswith(written) or written.startswith(read):
            raise UsageError(f"the input {name} and the output {settings.output} must lie apart")
    for name in (name for name in settings.inputs if not is_url(name)):
        for path in own_paths(settings):
            if Path(name).expanduser().resolve().is_relative_to(path.resolve()):
                raise UsageError(f"the input {name} lies in {path}, which the job writes")
        if not os.path.exists(name):
            find_files([name], needed=False)
