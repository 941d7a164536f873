from nighttrain.ingest.block import Block
from nighttrain.ingest.loaders import tuned


def test_a_blocks_memory_is_used_again_only_when_nothing_refers_to_it():
    def address():
        return tuned._pixels(4, 8).ctypes.data

    pixels = tuned._pixels(4, 8)
    first, table = pixels.ctypes.data, tuned._pack(Block(None, pixels[:3]))
    del pixels
    assert address() != first
    [block] = tuned.unpack(table)
    del table
    assert address() != first
    del block
    assert address() == first
