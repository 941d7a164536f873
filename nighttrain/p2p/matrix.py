"""The latencies of all links, as matrices. A thousand GPUs have half a million links, too many for an object each."""

from collections import Counter
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nighttrain.p2p.ranks import Link, Rank
from nighttrain.p2p.timing import Measurement

Matrix = NDArray[np.float32]
"""By the places of a link's first and second rank. NaN where nothing was measured."""

FEW_LINKS = 6
"""Up to this many, which are those of four ranks, each link has series of its own."""
MOST_FAULTS_KEPT = 20


class Point(NamedTuple):
    transport: str
    mode: str
    amount: int


class Links:
    def __init__(self, ranks: list[Rank], count: int) -> None:
        self.ranks, self.count = ranks, count
        self.node = np.unique([rank.node for rank in ranks], return_inverse=True)[1]
        self.within_node = self.node[:, None] == self.node
        self._place = {rank: place for place, rank in enumerate(ranks)}
        self.p50: dict[Point, Matrix] = {}
        self.kept: list[Measurement] = []
        """All of few links. Of many, those of one link of each class for each transport, and some that were wrong."""
        self._examples: dict[tuple[bool, str], Link] = {}
        self.verified, self.measured, self.wrong = Counter[str](), Counter[str](), Counter[str]()
        self.nccl_paths: Counter[tuple[bool, str]] = Counter()

    @property
    def are_few(self) -> bool:
        return self.count <= FEW_LINKS

    def add(self, sweep: list[Measurement]) -> None:
        """Of one link and transport."""
        link, transport = sweep[0].link, sweep[0].transport
        is_example = self._examples.setdefault((link.within_node, transport), link) == link
        if sweep[0].nccl_path:
            self.nccl_paths[link.within_node, sweep[0].nccl_path] += 1
        for m in sweep:
            self.measured[transport] += 1
            self.wrong[transport] += bool(m.faults)
            self.verified[transport] += sum(timing.verified for timing in m.timings)
            if self.are_few or is_example or (m.faults and self.wrong[transport] <= MOST_FAULTS_KEPT):
                self.kept.append(m)
            self.matrix(Point(transport, m.mode, m.amount))[self._place[link.first], self._place[link.second]] = m.p50

    def matrix(self, point: Point) -> Matrix:
        if point not in self.p50:
            self.p50[point] = np.full(self.within_node.shape, np.nan, np.float32)
        return self.p50[point]

    def amounts(self, transport: str) -> tuple[int, int]:
        """The smallest, and the largest that every link has. Sweeps differ in length, by free memory."""
        sizes = {at.amount: np.isfinite(one).sum() for at, one in self.p50.items() if at.transport == transport}
        return min(sizes), max(amount for amount, links in sizes.items() if links == max(sizes.values()))

    def classes(self, matrix: Matrix) -> Iterator[tuple[bool, NDArray[np.bool_]]]:
        """The measured links within nodes, and those across nodes."""
        for within_node in (True, False):
            if (members := np.isfinite(matrix) & (self.within_node == within_node)).any():
                yield within_node, members

    def slowness(self, matrix: Matrix) -> Matrix:
        """Against the better half of the links of its class: one slow node of four spoils half of the links."""
        classes = dict(self.classes(matrix))
        usual = {within: np.quantile(matrix[members], 0.25, method="lower") for within, members in classes.items()}
        if True in classes and classes[True].sum() == 1:
            usual[True] = min(usual.values())  # it has no peers, but should be no slower than a link between nodes
        return np.asarray(matrix / np.where(self.within_node, usual.get(True, 1), usual.get(False, 1)), np.float32)

    def write_table(self, file: IO[bytes]) -> None:
        """As Parquet, with a row for each link and point."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        names = pa.array([rank.name for rank in self.ranks])
        text = pa.dictionary(pa.int32(), pa.string())
        columns = dict.fromkeys(["first", "second", "transport", "mode"], text)
        schema = pa.schema(columns | {"amount": pa.int64(), "latency_us": pa.float32()})
        with pq.ParquetWriter(file, schema, compression="zstd") as writer:
            for (transport, mode, amount), matrix in self.p50.items():
                first, second = (places.astype(np.int32) for places in np.nonzero(np.isfinite(matrix)))
                same = np.zeros_like(first)
                texts = zip((first, second, same, same), (names, names, [transport], [mode]), strict=True)
                arrays = [pa.DictionaryArray.from_arrays(places, values) for places, values in texts]
                writer.write_table(
                    pa.table([*arrays, np.full(len(first), amount), matrix[first, second]], schema=schema)
                )
