import collections
import itertools

import numpy as np
import pytest
from common import T, close, host

import tinygrad_lr as tl
from tinygrad_lr.utils.data import (
    DataLoader,
    Dataset,
    RandomSampler,
    Subset,
    TensorDataset,
    random_split,
)

Pair = collections.namedtuple("Pair", "left right")


def described(batch):
    if hasattr(batch, "shape"):
        return host(batch).dtype.name, tuple(batch.shape), host(batch).tolist()
    if isinstance(batch, dict):
        return {key: described(value) for key, value in batch.items()}
    return batch if isinstance(batch, (str, int)) else (type(batch), [described(x) for x in batch])


def table(lib):
    x = lib.arange(30.0).reshape(3, 10).T
    return lib.utils.data.TensorDataset(x, lib.arange(10), x[:, :1])


DATASETS = {
    "tensors": table,
    "one tensor": lambda lib: lib.arange(10.0),
    "one row": lambda lib: lib.utils.data.TensorDataset(lib.ones(1, 1)),
    "no rows": lambda lib: lib.utils.data.TensorDataset(lib.ones(0, 2)),
    "nested subsets": lambda lib: lib.utils.data.Subset(
        lib.utils.data.Subset(table(lib), lib.tensor([9, 0, 4, 4, -2, 1])), range(5, 0, -1)
    ),
    "mixed dtypes": lambda lib: [lib.tensor(0.5), lib.tensor(1)] * 4,
    "array": lambda lib: np.arange(20, dtype=np.int16).reshape(10, 2),
    "records": lambda lib: [
        {"x": Pair(lib.ones(2) * i, [i, i / 2]), "name": str(i), "more": (i > 2, np.float32(i), "")}
        for i in range(10)
    ],
}


@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 4}, {"batch_size": 4, "drop_last": True}],
)
def test_batches_match_pytorch(torch, name, options):
    ours, theirs = [
        lib.utils.data.DataLoader(DATASETS[name](lib), **options) for lib in (tl, torch)
    ]
    assert len(ours) == len(theirs)
    assert described(list(ours)) == described(list(theirs))


@pytest.mark.parametrize("name", ["tensors", "nested subsets", "records"])
def test_any_iterable_of_indices_is_a_sampler(torch, name):
    ours, theirs = [
        list(lib.utils.data.DataLoader(DATASETS[name](lib), 2, sampler=iter([0, -1, 0])))
        for lib in (tl, torch)
    ]
    assert described(ours) == described(theirs)


def stream(lib):
    class Stream(lib.utils.data.IterableDataset):
        def __iter__(self):
            assert lib.utils.data.get_worker_info() is None
            return ((lib.ones(2) * i, i) for i in range(5))

    return Stream()


@pytest.mark.parametrize(
    "source",
    [
        "DataLoader(table(lib) + table(lib), 7, sampler=[0, 9, 10, -1, 19])",
        "DataLoader(ConcatDataset([[1, 2], [], [3]]), 2)",
        "DataLoader(table(lib), batch_sampler=[[3, 1], [0]])",
        "DataLoader(list('abc'), batch_sampler=BatchSampler(SequentialSampler('abc'), 2, True))",
        "DataLoader(table(lib), 4, False, None, None, 0, len)",
        "DataLoader(table(lib), 4, worker_init_fn=lambda worker: 1 / 0)",
        "DataLoader(stream(lib), 2)",
        "DataLoader(stream(lib), 2, drop_last=True)",
        "[len(DataLoader(table(lib), 3).sampler) * 'x']",
    ],
)
def test_other_ways_to_load_match_pytorch(torch, source):
    ours, theirs = [
        list(eval(source, vars(lib.utils.data) | {"lib": lib, "table": table, "stream": stream}))
        for lib in (tl, torch)
    ]
    assert ours and described(ours) == described(theirs)


def test_subset_and_weighted_samplers():
    sampler = tl.utils.data.SubsetRandomSampler(np.arange(10, 40))
    first, second = (next(iter(DataLoader(tl.arange(50), 99, sampler=sampler))) for _ in range(2))
    assert sorted(first.tolist()) == list(range(10, 40)) and not first.equal(second)
    weighted = tl.utils.data.WeightedRandomSampler(tl.tensor([1.0, 0, 3]), 4000)
    close(np.bincount(list(weighted)), [1000, 0, 3000], rtol=0.1)
    assert sorted(tl.utils.data.WeightedRandomSampler([1, 0, 3], 2, False)) == [0, 2]


def test_shuffling_keeps_rows_together_and_follows_the_seed():
    def epochs(seed, **options):
        tl.manual_seed(seed)
        data = TensorDataset(tl.arange(5000), -tl.arange(5000))
        loader = DataLoader(data, 999, shuffle=True, **options)
        return [[tl.cat(column).tolist() for column in zip(*loader)] for _ in range(2)]

    (x, y), (again, _) = first = epochs(1)
    assert x != again and sorted(x) == list(range(5000)) and y == [-i for i in x]
    assert first == epochs(1) != epochs(2)
    assert first == epochs(2, generator=tl.Generator().manual_seed(1))


def test_tensors_are_read_a_batch_at_a_time(monkeypatch):
    def refuse(self, index):
        raise AssertionError("read one sample")

    monkeypatch.setattr(TensorDataset, "__getitem__", refuse)
    part = random_split(table(tl), [7, 3])[0]
    assert next(iter(DataLoader(part, 7)))[1].tolist() == part.indices


def test_a_users_getitem_and_collate_fn_always_run():
    class Doubled(TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * 2

    class Shifted(Subset):
        def __getitem__(self, index):
            return super().__getitem__(index) + 1

    class Squares(Dataset[int]):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            assert type(index) is int
            return index**2

    x = tl.arange(3)
    for data, expected in [
        (Subset(Doubled(x), [2, 1]), [4, 2]),
        (Shifted(x, [0, 2]), [1, 3]),
        (random_split(Squares(), [1.0])[0], [0, 1, 4]),
    ]:
        assert sorted(next(iter(DataLoader(data, 3, shuffle=True))).tolist()) == sorted(expected)
    assert list(DataLoader(TensorDataset(x), 2, collate_fn=len)) == [2, 1]


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("container", [lambda x: x, list])
def test_batches_are_copies(container, batch_size):
    x = tl.ones(4, 2)
    for batch in DataLoader(container(x), batch_size):
        batch.zero_()
    assert x.sum() == 8


@pytest.mark.parametrize("container", [TensorDataset, lambda x: list(zip(x))])
def test_gradients_reach_the_data(container):
    x = T([1.0, 2.0, 3.0])
    for (batch,) in DataLoader(container(x), 2, sampler=[2, 2, 0]):
        batch.sum().backward()
    close(x.grad, [1, 0, 2])


@pytest.mark.filterwarnings("ignore:Length of split")
@pytest.mark.parametrize("total, lengths", [(10, [3, 0, 7]), (11, [0.3, 0.3, 0.4]), (1, [1, 0])])
def test_random_split(torch, total, lengths):
    parts = random_split(range(total), lengths)
    expected = torch.utils.data.random_split(range(total), lengths)
    assert [len(part) for part in parts] == [len(part) for part in expected]
    assert sorted(itertools.chain(*parts)) == list(range(total))


def test_a_subset_takes_lists_and_slices():
    part = Subset(tl.arange(10), [7, 3, 5])
    assert (part[[2, 0]].tolist(), part[1:].tolist(), part[-1].item()) == ([5, 7], [3, 5], 5)


def test_random_sampler():
    drawn = list(RandomSampler(range(5), num_samples=12))
    assert len(drawn) == 12 and sorted(drawn[:5]) == sorted(drawn[5:10]) == list(range(5))
    endless = RandomSampler(range(3), replacement=True, num_samples=10**12)
    counts = np.bincount(host(next(iter(DataLoader(tl.arange(3), 9000, sampler=endless)))))
    assert len(endless) == 10**12 and 0 < abs(counts - 3000).max() < 200
    assert list(DataLoader([], shuffle=True)) == []


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: TensorDataset(tl.ones(2), tl.ones(3)), r"\[2, 3\]"),
        (lambda: TensorDataset(np.ones(2)), "tl.tensor"),
        (lambda: DataLoader([1], 0), "batch_size"),
        (lambda: DataLoader([1], 2.5), "batch_size"),
        (lambda: DataLoader([1], shuffle=True, sampler=[0]), "not both"),
        (lambda: DataLoader(stream(tl), shuffle=True), "IterableDataset sets the order"),
        (lambda: DataLoader([1], 2, batch_sampler=[[0]]), "sets the batches"),
        (lambda: setattr(DataLoader([1]), "batch_size", 2), "cannot be changed"),
        (lambda: list(DataLoader([np.ones(1), np.ones(2)], 2)), "one shape"),
        (lambda: list(DataLoader([[1], [1, 2]], 2)), "pad them"),
        (lambda: list(DataLoader([tl.ones(1), tl.ones(2)], 2)), "one shape"),
        (lambda: list(DataLoader([None])), "collate_fn"),
        (lambda: list(DataLoader(Subset(tl.ones(2), [2]))), "index 2"),
        (lambda: random_split(range(5), [2, 2]), "sum to 5"),
        (lambda: random_split(range(5), [2.5, 2.5]), "sum to 5"),
        (lambda: random_split(range(5), [1.5, -0.5]), "sum to 5"),
        (lambda: RandomSampler([], num_samples=1), "cannot draw"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError, RuntimeError, IndexError), match=message):
        make()
