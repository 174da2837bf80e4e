"""Write the playground: a static site that runs this package in the browser.

    python examples/playground/build.py site
    python -m http.server --directory site --bind 127.0.0.1

It needs npm and pip, which fetch Pyodide, the editor and NumPy. The site itself fetches nothing
from elsewhere.
"""

import argparse
import ast
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent
PACKAGE = EXAMPLES.parent / "tinygrad_lr"
INDEX = "playground.json"  # the menu, and what the page has to download

# The Python and the platform of the Pyodide in package.json.
PLATFORM = ["--python-version", "3.14", "--platform", "pyemscripten_2026_0_wasm32"]
RUNTIME = ["pyodide.asm.wasm", "python_stdlib.zip"]

MENU = {
    "Start here": sorted(HERE.glob("programs/*.py")),
    "Examples": [EXAMPLES / f"{name}.py" for name in ("linear_regression", "abalone", "custom_op")],
    "Exercises": sorted(EXAMPLES.glob("exercises/*.py")),
}


def programs():
    """Each entry of the menu. Its title is the first line of its file."""
    for group, paths in MENU.items():
        for path in paths:
            source = path.read_text("utf-8")
            title = ast.get_docstring(ast.parse(source)).splitlines()[0].removesuffix(".")
            yield {"group": group, "name": path.name, "title": title, "source": source}


def build_page(work, site):
    """The page, its scripts with the editor inside them, and Pyodide."""
    npm = shutil.which("npm") or sys.exit("The build needs npm, which comes with Node.js.")
    for name in ("package.json", "package-lock.json"):
        shutil.copy(HERE / name, work)
    shutil.copytree(HERE / "web", work / "web")
    shutil.copy(PACKAGE / "explainer/web/common.css", work / "web")
    subprocess.run([npm, "ci", "--no-audit", "--no-fund", "--ignore-scripts"], cwd=work, check=True)
    bundle = "esbuild web/main.js web/worker.js web/style.css --bundle --minify --format=esm"
    node_only = "--external:node:* --external:ws"
    command = [*bundle.split(), *node_only.split(), "--log-level=warning", f"--outdir={site}"]
    subprocess.run([npm, "exec", "--no", "--", *command], cwd=work, check=True)
    shutil.copy(HERE / "web/index.html", site)
    for name in RUNTIME:
        shutil.copy(work / "node_modules/pyodide" / name, site)

    notices = [(HERE / "NOTICE.txt").read_text("utf-8")]
    for path in [PACKAGE.parent / "LICENSE", *sorted(work.glob("node_modules/**/LICENSE"))]:
        notices.append(f"{path.parent.name}\n\n{path.read_text('utf-8')}")
    (site / "licences.txt").write_text("\n\n".join(notices), "utf-8")


def build_python(site):
    """The wheels, and one more archive with our own Python files."""
    wheels = ["--only-binary=:all:", *PLATFORM, "-r", HERE / "requirements.txt", "--dest", site]
    subprocess.run([sys.executable, "-m", "pip", "download", "--quiet", *wheels], check=True)
    with zipfile.ZipFile(site / "tinygrad_lr.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("runner.py", "pictures.py"):
            archive.write(HERE / name, name)
        for folder in (PACKAGE, EXAMPLES / "exercises/checks"):
            for path in sorted(folder.rglob("*")):
                if path.is_file() and "__pycache__" not in path.parts:
                    archive.write(path, path.relative_to(folder.parent))
    return [*sorted(path.name for path in site.glob("*.whl")), "tinygrad_lr.zip"]


def build(folder):
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        (site := work / "site").mkdir()
        build_page(work, site)
        archives = build_python(site)
        size = sum((site / name).stat().st_size for name in [*RUNTIME, *archives])
        index = {"programs": list(programs()), "archives": archives, "size": size}
        (site / INDEX).write_text(json.dumps(index), "utf-8")
        shutil.copytree(site, folder, dirs_exist_ok=True)
        return sum(path.stat().st_size for path in site.iterdir())


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a new folder, or that of an earlier build")
    folder = parser.parse_args(argv).folder
    if folder.is_file() or (any(folder.glob("[!.]*")) and not (folder / INDEX).exists()):
        parser.error(
            f"{folder} holds something else, which could be overwritten: name a new folder"
        )
    try:
        size = build(folder)
    except subprocess.CalledProcessError:
        sys.exit("The build failed, for the reason above. Nothing was written.")
    print(f"Wrote {size / 1e6:.1f} MB. To try it, open http://127.0.0.1:8000 after")
    print(f"  python -m http.server --directory {folder} --bind 127.0.0.1")


if __name__ == "__main__":
    main()
