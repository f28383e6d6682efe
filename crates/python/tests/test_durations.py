import pyarrow
import pyarrow.parquet
import pytest

import spilljoin


def test_durations_of_different_units_are_rejected_until_one_is_scaled(tmp_path):
    seconds, milliseconds, output = (tmp_path / name for name in ("s.parquet", "ms.parquet", "out.csv"))
    pyarrow.parquet.write_table(pyarrow.table({"k": pyarrow.array([1, 2], pyarrow.duration("s"))}), seconds)
    pyarrow.parquet.write_table(pyarrow.table({"k": pyarrow.array([1, 2000], pyarrow.duration("ms"))}), milliseconds)
    for options in (
        {"on": "k"},
        {"how": "cross", "where": "left.k = right.k"},
        {"how": "cross", "select": "coalesce(left.k, right.k) AS k"},
    ):
        with pytest.raises(spilljoin.Error, match="durations in different units"):
            spilljoin.join(seconds, milliseconds, output=output, **options)
    spilljoin.join(seconds, milliseconds, left_on="k * 1000", right_on="k", select="left.k", output=output)
    assert output.read_text() == "k\n2\n"
