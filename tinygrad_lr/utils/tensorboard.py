"""Logs for TensorBoard, which tensorboardX writes."""

from typing import Any

from ..backend.trees import tree_map
from ..core.tensor import Tensor

try:
    import tensorboardX
except ModuleNotFoundError:
    raise ModuleNotFoundError(
        'logs for TensorBoard need tensorboardX: run `pip install ".[tensorboard]"`. '
        "`with tl.watch(model)` records and draws a run without it."
    ) from None


class SummaryWriter:
    """tensorboardX's writer, whose methods here take our tensors."""

    def __init__(self, log_dir: Any = None, comment: str = "", **options: Any) -> None:
        self._writer = tensorboardX.SummaryWriter(log_dir, comment, **options)
        self.log_dir = self._writer.logdir

    def __getattr__(self, name: str) -> Any:
        method = getattr(object.__getattribute__(self, "_writer"), name)

        def with_arrays(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = tree_map(_as_array, (args, kwargs))
            return method(*args, **kwargs)

        return with_arrays if callable(method) else method

    def add_graph(self, *args: Any, **kwargs: Any) -> None:
        """Not supported, as it needs TorchScript."""
        raise NotImplementedError("add_graph is not supported: tl.explain(loss) draws the graph")

    def __enter__(self) -> "SummaryWriter":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _as_array(x: Any) -> Any:
    return x.numpy(force=True) if isinstance(x, Tensor) else x
