"""An epoch of pictures through DataLoader in one process, beside torchvision's.

python benchmarks/loading.py FOLDER     # which holds MNIST/raw/t10k-*, unpacked
"""

import sys
import time

import torch
import torchvision

import tinygrad_lr as tl

PIPELINES = {
    "ToTensor, Normalize": lambda T: [],
    "RandomCrop and a flip before those": lambda T: [T.RandomCrop(28, 4), T.RandomHorizontalFlip()],
    "Resize(64) before those": lambda T: [T.Resize(64)],
}


def epoch(library, vision, first_steps, batch_size):
    T = vision.transforms
    transform = T.Compose([*first_steps(T), T.ToTensor(), T.Normalize((0.1307,), (0.3081,))])
    data = vision.datasets.MNIST(sys.argv[1], train=False, transform=transform)
    start = time.perf_counter()
    for _ in library.utils.data.DataLoader(data, batch_size, shuffle=True):
        pass
    return time.perf_counter() - start


if __name__ == "__main__":
    torch.set_num_threads(1)  # its quickest, for pictures this small
    cases = [(name, 64) for name in PIPELINES] + [("ToTensor, Normalize", size) for size in (1, 4)]
    for name, batch_size in cases:
        ours, theirs = (
            min(epoch(*pair, PIPELINES[name], batch_size) for _ in range(2))
            for pair in ((tl, tl.vision), (torch, torchvision))
        )
        print(
            f"{name}, batch {batch_size}: {ours:.3f} s, {theirs:.3f} s, {theirs / ours:.1f} times"
        )
