import json
import os
import pickle
import re
import signal
import threading
from pathlib import Path

import pytest

import spilljoin

AREA_CODE = """order,customer,sku,placed,total,name,phone
1001,c1,ink,2024-03-01,12.50,Harbour Books,415-555-0101
1003,c3,boxes,2024-03-02,7.25,Corner Bakery,415-555-0103
1004,c1,paper,2024-03-04,20.00,Harbour Books,415-555-0101
"""


def test_join_writes_its_output_and_returns_what_stats_writes():
    stats = spilljoin.join(
        Path("orders.csv"),
        "customers.csv",
        on="customer",
        where="phone LIKE '415-%'",
        memory=64 << 20,
        output=Path("out.csv"),
        stats="stats.json",
    )
    assert Path("out.csv").read_text() == AREA_CODE
    assert (stats["rows_out"], stats["memory_budget_bytes"]) == (3, 64 << 20)
    assert stats == json.loads(Path("stats.json").read_text())
    assert stats.keys() == spilljoin.Stats.__required_keys__


def test_chain_keeps_each_option_with_its_step():
    Path("products.csv").write_text("ink;n/a\npaper;a,b\nboxes;card\n")
    products = spilljoin.Step(
        "products.csv",
        on="sku",
        how="left",
        select=["order", "name", "kind"],
        where="kind IS NULL",
        right_no_header=True,
        right_delimiter=";",
        right_columns=["sku", "kind"],
        right_null=["n/a", "a,b"],
    )
    spilljoin.join("orders.csv", "customers.csv", on=["customer"], then=[products], output="out.jsonl", order="left")
    assert [json.loads(line)["order"] for line in Path("out.jsonl").read_text().splitlines()] == [
        "1001",
        "1002",
        "1004",
    ]


def test_flags_and_keywords_correspond(run_command):
    completions = run_command("completions", "zsh").stdout
    flags = set(re.findall(r"^'(?:\(.*?\))?\*?--([a-z-]+)", completions.split("case $state", 1)[0], re.MULTILINE))
    layout = {"format", "delimiter", "quote", "no-header", "columns", "skip", "null", "encoding", "bad-rows"}
    flags |= {f"{side}-{flag}" for side in ("left", "right") for flag in layout}
    keywords = {name.replace("_", "-") for name in spilljoin.Options.__optional_keys__}
    assert keywords - {"then"} == flags - {"output", "explain", "quiet", "help", "version"}


@pytest.mark.parametrize("name", ["then", "sort", "-x", "--on"])
def test_table_may_be_named_like_part_of_a_command_line(name):
    os.rename("orders.csv", name)
    assert spilljoin.join(name, "customers.csv", on="customer", output="out.csv")["rows_out"] == 4


@pytest.mark.parametrize(
    ("left", "options", "error_type"),
    [
        ("orders.csv", {"on": "custommer"}, spilljoin.Error),
        ("orders.csv", {}, spilljoin.UsageError),
        ("orders.csv", {"on": "customer", "how": "sideways"}, spilljoin.UsageError),
        ("orders.csv", {"on": "customer", "where": "sku > 3"}, spilljoin.DataError),
        ("missing.csv", {"on": "customer"}, spilljoin.FileError),
        ("wide.csv", {"on": "customer", "memory": "32MiB"}, spilljoin.BudgetError),
    ],
)
def test_exception_has_the_command_lines_message(run_command, left, options, error_type):
    Path("wide.csv").write_text("customer,note\nc1,x\n" * 30 + "c1," + "x" * (3 << 20) + "\n")
    with pytest.raises(error_type) as raised:
        spilljoin.join(left, "customers.csv", output="out.csv", **options)
    stderr = run_command(left, "customers.csv", *(f"--{name}={value}" for name, value in options.items())).stderr
    assert stderr.startswith(f"error: {raised.value}\n")
    assert not Path("out.csv").exists()


def test_exception_keeps_file_and_line_after_pickling():
    with pytest.raises(spilljoin.DataError) as raised:
        spilljoin.join("orders.csv", "customers.csv", on="customer", where="sku > 3", output="out.csv")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.file, copy.line, str(copy)) == ("orders.csv", 2, str(raised.value))


@pytest.mark.parametrize("options", [{"onn": "customer"}, {"on": {"customer"}}, {"then": ["orders.csv"]}])
def test_wrong_keyword_or_type_is_a_type_error(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        spilljoin.join("orders.csv", "customers.csv", output="out.csv", **options)


def test_warnings_point_at_the_caller():
    with pytest.warns(spilljoin.JoinWarning, match="no key matched") as caught:
        spilljoin.join("orders.csv", "customers.csv", left_on="sku", right_on="name", output="out.csv")
    assert caught[0].filename == __file__


def test_explain_returns_plan():
    assert "replicated" in spilljoin.explain("orders.csv", "customers.csv", on="customer")


def test_another_thread_can_interrupt_a_join(huge_join_options):
    # The timer runs only if the join releases the GIL.
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        spilljoin.join(**huge_join_options, where="number(n) * number(n_right) < 0", output="out.csv")
    assert not Path("out.csv").exists()
    assert spilljoin.join("orders.csv", "customers.csv", on="customer", output="out.csv")["rows_out"] == 4


def test_wheel_installs_the_command(run_command):
    completed = run_command(
        "orders.csv", "customers.csv", "--on", "customer", "--where", "phone LIKE '415-%'", "-m", "32MiB"
    )
    assert (completed.returncode, completed.stdout) == (0, AREA_CODE)
    assert run_command("orders.csv").returncode == 2
    assert spilljoin.__version__ in run_command("--version").stdout


def test_strict_turns_a_warning_into_an_error(tmp_path):
    output = tmp_path / "strict.csv"
    with pytest.raises(spilljoin.DataError, match="no key matched"):
        spilljoin.join("orders.csv", "customers.csv", left_on="sku", right_on="customer", strict=True, output=output)
    assert not output.exists()


def test_empty_list_does_not_override_the_shared_null_values():
    Path("names.csv").write_text("customer,alias\nc1,NA\n")
    options = {"on": "customer", "null": "NA", "right_null": [], "where": "alias IS NULL", "output": "out.csv"}
    assert spilljoin.join("orders.csv", "names.csv", **options)["rows_out"] == 2


@pytest.mark.parametrize(("left", "output"), [("", "out.csv"), ("orders.csv", "")])
def test_empty_path_is_a_usage_error(left, output):
    with pytest.raises(spilljoin.UsageError, match="path"):
        spilljoin.join(left, "customers.csv", on="customer", output=output)


def test_list_of_paths_is_one_table_in_list_order():
    Path("days/day=1").mkdir(parents=True)
    Path("days/day=1/a.csv").write_text("customer\nc1\n")
    Path("late.csv").write_text("day,customer\n2,c2\n")
    with pytest.warns(spilljoin.JoinWarning, match="has the value of the partition directory"):
        spilljoin.join([Path("late.csv"), "days"], "customers.csv", on="customer", how="semi", output="out.csv")
    assert Path("out.csv").read_text() == "day,customer\n2,c2\n1,c1\n"
    with pytest.raises(spilljoin.UsageError, match="would become a file of this input"):
        spilljoin.join(["late.csv", "days"], "customers.csv", on="customer", output="days/out.csv")
    with pytest.raises(spilljoin.UsageError, match="standard input cannot be in a list"):
        spilljoin.join(["late.csv", "-"], "customers.csv", on="customer")
