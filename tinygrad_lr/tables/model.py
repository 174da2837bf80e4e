"""A network together with the recipes for its columns: train it, save it, apply it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import tinygrad_lr as tl

from ..backend import Array
from . import columns, fitting
from .columns import Recipe
from .learned import Learned
from .table import Table

FORMAT, VERSION = "tinygrad-lr table model", 2
FEWEST_ROWS = 10


@dataclass
class Model:
    """All that `predict` needs."""

    network: tl.nn.Module
    sizes: list[int]  # of the layers, from inputs to outputs
    names: list[str]  # of all columns of the training file, in its order
    has_header: bool
    inputs: list[Recipe]
    targets: list[Recipe]
    classes: list[str]  # none for regression
    separator: str | None = None  # of the training file; format 1 has none

    @property
    def learned(self) -> Learned:
        """What `read_table` needs to read a file as the training file was read."""
        targets = {target["name"] for target in self.targets}
        others = [name for name in self.names if name not in targets]
        orders = {len(order): order for order in (self.names, others)}
        inputs = {recipe["name"]: recipe for recipe in self.inputs}
        return Learned(orders, inputs, self.classes, self.has_header, self.separator)

    def apply(self, inputs: Array) -> Array:
        """For encoded inputs, each class's probability, or the targets in their own units."""
        out = fitting.outputs(self.network, inputs)
        if self.classes:
            return tl.tensor(out, device="cpu").softmax(dim=1).numpy()
        return out * [t["scale"] for t in self.targets] + [t["mean"] for t in self.targets]

    @np.errstate(all="ignore")
    def predict(self, table: Table) -> Array:
        """`apply` to a table, whose text is read by what the model learned about its columns."""
        read = table.again(self.learned) if table.again else table
        predictions = _finite(self.apply(columns.encode(read, self.inputs)), read.frame.index)
        if skipped := np.ptp(read.frame.index) + 1 - len(predictions):
            read.notes.append(f"{skipped} empty rows among the others have no prediction")
        table.notes[:] = read.notes
        return predictions

    def save(self, path: str | Path) -> None:
        """Write the model, atomically."""
        fields = vars(self) | {"network": self.network.state_dict()}
        tl.save({"format": FORMAT, "version": VERSION, **fields}, path)

    @classmethod
    def load(cls, path: str | Path) -> "Model":
        """Read a model that `save` wrote, onto the default device."""
        saved = tl.load(path, map_location="cpu")
        if not isinstance(saved, dict) or saved.pop("format", None) != FORMAT:
            raise ValueError(f"{path} is not a model written by `tinygrad-lr train --save`")
        if (version := saved.pop("version", None)) not in (1, VERSION):
            raise ValueError(
                f"{path} has model format {version}, and this tinygrad-lr reads up to {VERSION}: "
                "upgrade it, or train again"
            )
        try:
            weights, sizes = saved.pop("network"), saved["sizes"]
            model = cls(fitting.make_network(sizes), **saved)
            model.network.load_state_dict(weights)
            widths = [len(r["categories"]) if "scale" not in r else 1 for r in model.inputs]
            if (sum(widths), len(model.classes or model.targets)) != (sizes[0], sizes[-1]):
                raise ValueError("its columns do not fit its layers")
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"{path} is damaged ({error}): train the model again") from error
        return model


def _finite(predictions: Array, rows: Array) -> Array:
    if (bad := np.flatnonzero(~np.isfinite(predictions).all(axis=1))).size:
        raise ValueError(f"row {rows[bad[0]]} has a number too large for the model: check it")
    return predictions


@np.errstate(all="ignore")  # a loss or a prediction that overflows gets a message of its own
def train(
    table: Table,
    target: Sequence[str] = ("last",),
    task: str | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    categorical: Sequence[str] = (),
    settings: fitting.Settings | None = None,
    progress: fitting.Progress = lambda *_: None,
) -> tuple[Model, dict[str, Any]]:
    """Train on four fifths of the rows. Return the model, and a report with its test scores."""
    settings = settings or fitting.Settings()
    if len(table.names) == 1:
        raise ValueError(f"training needs at least two columns, but {table.contents()}")
    target, drop, keep, categorical = (table.select(*s) for s in (target, drop, keep, categorical))
    y, classes = columns.read_target(table, target, task, target[0] in keep)
    known = ~np.isnan(y).any(axis=1)
    table, y = replace(table, frame=table.frame[known]), y[known]
    if len(y) < FEWEST_ROWS:
        raise ValueError(f"training needs {FEWEST_ROWS} rows with a target, and there are {len(y)}")
    if (y == y[0]).all():
        raise ValueError(f"the target {target[0]!r} is the same in every row: choose another")
    learn, test = _split(y[:, 0] if classes else np.zeros(len(y)), settings.seed)

    def recipe(name: str) -> Recipe:
        if name in drop:
            return {"unused": "named in --drop"}
        mark = {"decimal": table.decimals[name]} if name in table.decimals else {}
        return columns.learn_input(table, name, learn, name in keep, name in categorical) | mark

    recipes = [{"name": name} | recipe(name) for name in table.names if name not in target]
    # Ordered by content, so that neither the names of the columns nor their order changes a result.
    inputs = sorted((r for r in recipes if "unused" not in r), key=_content)
    if not inputs:
        reasons = "".join(f"; {r['name']!r} is left out ({r['unused']})" for r in recipes[:10])
        raise ValueError(f"no column but the target is left to learn from{reasons}")
    x = columns.encode(table, inputs)

    # The baseline gives one `trivial` answer for every row: the classes' shares, or the mean.
    targets: list[Recipe] = [{"name": name} for name in target]
    if classes:
        y = y[:, 0].astype(np.int64)
        wanted, score = y, fitting.class_scores
        trivial = np.bincount(y[learn], minlength=len(classes)) / len(learn)
    else:
        targets = [t | columns.mean_and_scale(values[learn]) for t, values in zip(targets, y.T)]
        wanted = np.stack(list(map(columns.standardise, y.T, targets)), axis=1).astype(np.float32)
        score, trivial = fitting.regression_scores, y[learn].mean(axis=0)

    tl.manual_seed(settings.seed)
    sizes = [x.shape[1], *settings.hidden, len(trivial)]
    network = fitting.make_network(sizes).to(settings.device or tl.get_default_device())
    history = fitting.fit(network, x[learn], wanted[learn], settings, progress)
    model = Model(
        network, sizes, table.names, table.has_header, inputs, targets, classes, table.separator
    )
    scores = score(_finite(model.apply(x[test]), table.frame.index[test]), y[test])
    baseline = score(np.broadcast_to(trivial, (len(test), len(trivial))), y[test])
    if not np.isfinite(scores["loss"]):
        raise ValueError("the squared errors overflow: give the target in larger units")
    if scores["loss"] > baseline["loss"]:
        table.notes.append("the model is worse than the baseline: try a lower --lr, or more rows")
    return model, {
        "rows": len(y),
        "rows_without_target": int((~known).sum()),
        "test_rows": len(test),
        "features": x.shape[1],
        "task": "classification" if classes else "regression",
        "target": target,
        "classes": classes,
        "columns": recipes,
        "history": history,
        "test_loss": scores["loss"],
        "test": scores,
        "baseline": baseline,
    }


def _content(recipe: Recipe) -> tuple[str, str]:
    return f"{recipe.get('mean', 0):.6g}", "\n".join(recipe.get("categories", ())).casefold()


def _split(groups: Array, seed: int) -> tuple[Array, Array]:
    """Shuffled training rows, and test rows: a fifth of each group."""
    order = np.random.default_rng(seed).permutation(len(groups))
    test = order[np.argsort(groups[order], kind="stable")][4::5]
    return order[~np.isin(order, test)], test
