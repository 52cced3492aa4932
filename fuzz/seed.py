"""Cuts the golden files into first inputs for each parser, in corpus/."""

from pathlib import Path

HERE = Path(__file__).parent
GOLDEN = HERE.parent / "tests" / "golden"


def seed(parser, name, data):
    folder = HERE / "corpus" / parser
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)


for path in (GOLDEN / "buffers").iterdir():
    both = path.read_bytes()
    end = 8 + int.from_bytes(both[4:8], "big")
    codec = {-1: "lz4", -3: "zstd", -4: "cascade"}[int.from_bytes(both[8:12], "little", signed=True)]
    seed("header", path.name, both[:end])
    seed(codec, path.name, both[12:end])
    seed("image", path.name, both[end + 8 :])
    seed("encoders", path.name, bytes([end % 8, 3, 99]) + both[end + 8 :][:2000])

seed("snappy", "literal-and-copy", b"\x0c\0\0\0" + b"\x0c\x0cabcd\x11\x04")
seed("records", "one", bytes.fromhex("0801 12020001 1a016b 22020001 2a0176 320105 3a0101"))
seed("part", "golden", (GOLDEN / "part-1" / "part.parquet").read_bytes())
seed("change", "golden", (GOLDEN / "cdc-1" / "colcache-cdc-00000001" / "data").read_bytes())
for tier in ["tier-1", "part-1"]:
    seed("disk", tier, (GOLDEN / tier / "colcache-segment-00000001" / "data").read_bytes())
journal, offsets, data = ((GOLDEN / "log-unclosed" / name).read_bytes() for name in ["jrnl", "ofst", "data"])
seed("log", "golden", bytes([len(journal), len(offsets)]) + journal + offsets + data)
