"""Train one digit classifier on several processes, each on its share of every batch.

    OPENBLAS_NUM_THREADS=1 mpiexec -n 2 python examples/data_parallel.py

Any number of processes learns the same weights, to rounding. It needs the `mpi` extra.
"""

import argparse
import time

import tinygrad_lr as tl
from tinygrad_lr import distributed, nn
from tinygrad_lr.utils.data import DataLoader, TensorDataset, random_split

parser = argparse.ArgumentParser(description="Data-parallel training on the digits.")
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--batch-size", type=int, default=750, help="rows a step, over all ranks")
parser.add_argument("--hidden", type=int, default=256)
args = parser.parse_args()

tl.manual_seed(0)
pixels, labels = tl.datasets.digits()
same_on_all_ranks = tl.Generator().manual_seed(0)  # so that all agree on what is in each batch
train, test = random_split(TensorDataset(pixels / 16, labels), [1500, 297], same_on_all_ranks)
loader = DataLoader(train, args.batch_size, shuffle=True, generator=same_on_all_ranks)

width = args.hidden
model = nn.Sequential(
    nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10)
)
distributed.broadcast_parameters(model)  # start equal
optimizer = tl.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)

start = time.perf_counter()
for _ in range(args.epochs):
    for x, y in loader:
        x, y = distributed.shard(x), distributed.shard(y)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        distributed.average_gradients(model.parameters(), weight=len(x))  # stay equal
        optimizer.step()
seconds = time.perf_counter() - start

if distributed.get_rank() == 0:
    x, y = test[:]
    with tl.no_grad():
        logits = model(x)
    print(f"ranks: {distributed.get_world_size()}, training time: {seconds:.2f} s")
    print(f"held-out loss: {nn.functional.cross_entropy(logits, y):.4f}")
    print(f"held-out accuracy: {(logits.argmax(1) == y).float().mean():.1%}")
