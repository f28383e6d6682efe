"""Generates the input files on demand. The file name selects the table and its format."""

import math
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow
import pyarrow.parquet

from . import parquet_variants, shapes
from .model import Source

SHUFFLED = ("lineitem", "orders", "blocks")
BUCKETS_PER_SCALE = 8
SHARDS = 1000
MIN_SCALE = 0.001
CODECS = {".zst": "zstd", ".gz": "gzip"}
COPY_BYTES = 1 << 22
# The default of pyarrow.
LARGE_ROW_GROUP_ROWS = 1 << 20


class Dataset:
    """The input tables of one scale factor."""

    def __init__(self, root: Path, scale: float, datagen: Path) -> None:
        self.directory = root / f"scale-{scale:g}"
        self.scale = scale
        self.datagen = datagen
        self.directory.mkdir(parents=True, exist_ok=True)

    def get_source(self, name: str) -> Source:
        path = self.get_path(name)
        if path.suffix == ".parquet":
            columns = tuple(pyarrow.parquet.read_schema(path).names)
        elif path.suffix == ".hive":
            columns = (*pyarrow.parquet.read_schema(list_files(path)[0]).names, parquet_variants.PARTITION_COLUMN)
        else:
            with (path if path.suffix == ".csv" else self.get_csv_path(name)).open(encoding="utf-8") as file:
                columns = tuple(file.readline().rstrip().replace('"', "").split(","))
        return Source(path, columns, sum(file.stat().st_size for file in list_files(path)))

    def get_csv_path(self, name: str) -> Path:
        table, _, kind = name.partition(".")
        return self.get_path(f"{table}.sorted.csv" if kind.startswith("sorted.") else f"{table}.csv")

    def get_path(self, name: str) -> Path:
        """Returns the path of `name`. A missing file is generated in a staging directory and then renamed."""
        path = self.directory / name
        if not path.exists():
            print(f"  generating {path}", file=sys.stderr)
            staging_directory = self.directory / f".making-{name}"
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir()
            self.generate_file(name, staging_directory / name)
            (staging_directory / name).rename(path)
            staging_directory.rmdir()
        return path

    def generate_file(self, name: str, target: Path) -> None:
        table, _, kind = name.partition(".")
        scale = self.scale
        if kind == "tenth.csv":
            kind, scale = "csv", max(scale / 10, MIN_SCALE)
        generate = [table, "--scale", str(scale)]
        if name in shapes.DATAGEN_ARGUMENTS:
            self.run_datagen(target, shapes.DATAGEN_ARGUMENTS[name])
        elif kind == "csv" and table in SHUFFLED:
            buckets = math.ceil(scale * BUCKETS_PER_SCALE)
            with subprocess.Popen([self.datagen, *generate], stdout=subprocess.PIPE) as rows:
                shuffle = ["shuffle", "--buckets", str(buckets), "--directory", str(target.parent / "buckets")]
                self.run_datagen(target, shuffle, rows.stdout.fileno() if rows.stdout else None)
            if rows.returncode:
                raise subprocess.CalledProcessError(rows.returncode, rows.args)
        elif kind == "hive":
            parquet_variants.write_partitions(self.get_path(f"{table}.parquet"), target)
        elif kind in ("csv", "sorted.csv"):
            self.run_datagen(target, generate)
        elif kind in ("parquet", "jsonl"):
            convert_csv(self.get_csv_path(name), target)
        elif kind == "sorted.parquet":
            convert_csv(self.get_csv_path(name), target, f", ROW_GROUP_SIZE {LARGE_ROW_GROUP_ROWS}")
        elif target.suffix == ".parquet":
            parquet_variants.write_variant(target.stem, self.get_path(f"{table}.parquet"), target)
        else:
            with self.get_csv_path(name).open("rb") as plain:
                if kind == "shards":
                    shard = ["shard", "--shards", str(SHARDS), "--directory", str(target)]
                    subprocess.run([self.datagen, *shard], stdin=plain, check=True)
                elif target.suffix in CODECS:
                    with pyarrow.CompressedOutputStream(str(target), CODECS[target.suffix]) as compressed_stream:
                        shutil.copyfileobj(plain, compressed_stream, COPY_BYTES)
                else:
                    self.run_datagen(target, ["recode", kind.removesuffix(".csv")], plain.fileno())

    def run_datagen(self, target: Path, arguments: list[str], stdin: int | None = None) -> None:
        with target.open("wb") as output:
            subprocess.run([self.datagen, *arguments], stdin=stdin, stdout=output, check=True)


def list_files(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def convert_csv(plain: Path, target: Path, extra_options: str = "") -> None:
    """Integers and dates get their types. Money is a decimal in Parquet and, to stay exact, a string in JSON."""
    money, options = ("DECIMAL(15,2)", "parquet") if target.suffix == ".parquet" else ("VARCHAR", "json")
    with duckdb.connect() as connection:
        inferred = connection.execute("DESCRIBE FROM read_csv(?)", [str(plain)]).fetchall()
        types = {name: money if kind == "DOUBLE" else kind for name, kind, *_ in inferred}
        connection.execute(
            f"COPY (FROM read_csv($plain, types = {types})) TO $target (FORMAT {options}{extra_options})",
            {"plain": str(plain), "target": str(target)},
        )
