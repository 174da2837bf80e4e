"""Runs the learner's program inside Pyodide, and gathers what the page has to show."""

import importlib
import json
import linecache
import os
import re
import shutil
import sys
import traceback
from pathlib import Path

FOLDER = Path("/lesson")
RELOADED = ("tinygrad_lr", "torch", "torchvision", "checks", "pictures")
FINDERS = list(sys.meta_path)


def prepare():
    """Start afresh, so that no seed, mode, patch or file of one run is there in the next."""
    for name in list(sys.modules):
        if name.partition(".")[0] in RELOADED:
            del sys.modules[name]
    sys.meta_path[:] = FINDERS
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    sys.dont_write_bytecode = False  # importing again is then quick
    linecache.clearcache()
    os.chdir(FOLDER.parent)
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    os.chdir(FOLDER)
    importlib.import_module("pictures")  # and with it the package, while the learner reads


def run(name, source):
    """Run a program as `tinygrad-lr run` does. Returns its pages and its problem, as JSON."""
    from pictures import Pictures

    from tinygrad_lr.pytorch.scripts import run_script

    path, errors = FOLDER / name, []
    path.write_text(source, "utf-8")
    sys.excepthook = lambda kind, error, frames: errors.append(error)
    with Pictures() as pictures:
        try:
            run_script([str(path)])
        except SystemExit as error:
            errors += [error] if error.code else []
    sys.__stdout__.flush()
    sys.__stderr__.flush()
    problem = describe(errors[0], path) if errors else None
    return json.dumps({"pages": pictures.pages(), "problem": problem})


def describe(error, path):
    """What went wrong: all of it as `text`, and a `message` to show under the learner's `line`."""
    if isinstance(error, SystemExit):  # the verdict on an exercise, which names the line itself
        text = f"Exit status {error.code}" if isinstance(error.code, int) else str(error.code)
        message = text.partition("\n\n")[0]
        named = re.search(rf"{re.escape(path.name)}:(\d+)", message)
        return {"text": text, "message": message, "line": named and int(named[1])}
    if isinstance(error, ModuleNotFoundError):
        error.add_note(
            "Beside Python and tinygrad_lr, the playground has NumPy and Hypothesis only."
        )
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if frame.filename == str(path)]
    line = report.stack[-1].lineno if report.stack else None
    message = "".join(report.format_exception_only())
    if isinstance(error, SyntaxError) and error.filename == str(path):
        line, message = error.lineno, f"{type(error).__name__}: {error.msg}"
    return {"text": "".join(report.format()), "message": message.strip(), "line": line}
