"""Redraws the figures of the README, the tutorial and explain.md. Needs Chromium on PATH."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tinygrad_lr as tl
from tinygrad_lr import nn

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent


def run_here(*args):
    subprocess.run([sys.executable, *args], cwd=HERE, check=True, stdout=subprocess.DEVNULL)


def run_page(page):
    """A page's own code saves its figures."""
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    run_here("-c", "\n".join(blocks))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(10, 32)
        self.last = nn.Linear(32, 1)

    def forward(self, x):
        z = self.hidden(x)
        h = z.relu()
        return self.last(h)


def abalone_story():
    tl.manual_seed(0)
    features, rings = tl.datasets.abalone()
    features = (features - features.mean(0)) / features.std(0)
    model = Network()

    def loss_of(x, rings):
        guess = model(x)
        loss = nn.functional.mse_loss(guess, rings)
        return loss

    return tl.explain(loss_of, features[:24], rings[:24])


def failing_run():
    tl.manual_seed(0)
    x, y = tl.datasets.digits()
    model = nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 10))
    optimizer = tl.optim.Adam(model.parameters(), lr=1.0)
    with tl.watch(model) as run:
        for _ in range(300):
            rows = tl.randint(len(x), (32,))
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x[rows] / 16), y[rows])
            loss.backward()
            optimizer.step()
    return run


def screenshot(story, frame, path, height=800):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        raise SystemExit("the screenshot needs chromium on PATH")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync"
    flags += " --disable-background-networking --disable-component-update"
    flags += f" --window-size=1200,{height} --force-device-scale-factor=1.5"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    with tempfile.TemporaryDirectory() as folder:
        story.save(page := Path(folder, "page.html"))
        places = [f"--user-data-dir={folder}", f"--screenshot={path}", f"{page.as_uri()}#{frame}"]
        subprocess.run([browser, *flags.split(), *places], check=True, capture_output=True)


if __name__ == "__main__":
    run_page(ROOT / "README.md")
    run_page(ROOT / "docs/backpropagation.md")
    run_here(ROOT / "examples/linear_regression.py", "--plot", "descent.png")
    screenshot(abalone_story(), 8, HERE / "explain.png")
    screenshot(failing_run(), 0, HERE / "watch.png", 1060)
